#include "kernels/cuda/runtime/probe.h"

#include <dlfcn.h>
#include <stdio.h>

/* The driver's error numbers are part of its ABI. */
enum { STUB_LIBRARY = 34, NO_DEVICE = 100, SYSTEM_NOT_READY = 802 };

static bool find_none(DeviceProbe *probe, const char *absence)
{
    snprintf(probe->absence, sizeof probe->absence, "%s", absence);
    return true;
}

bool cuda_probe(DeviceProbe *probe, Error *err)
{
    *probe = (DeviceProbe){0};
    void *library = dlopen(DRIVER_FILE, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return find_none(probe, "no NVIDIA driver (" DRIVER_FILE ") was found; install it, or "
                                "start the container with access to a GPU");

    int (*init)(unsigned) = dlsym(library, "cuInit");
    int (*count)(int *) = dlsym(library, "cuDeviceGetCount");
    int (*describe)(int, const char **) = dlsym(library, "cuGetErrorString");
    if (!init || !count || !describe)
        return fail(err, DRIVER_FILE " is not NVIDIA's driver; check " LIBRARY_PATH);

    int status = init(0);
    if (status == STUB_LIBRARY)
        return find_none(probe, DRIVER_FILE " is the CUDA toolkit's stub, not a driver; install "
                                            "the driver, and keep stubs out of " LIBRARY_PATH);
    if (!status)
        status = count(&probe->devices);
    if (status == NO_DEVICE || (!status && !probe->devices))
        return find_none(probe, "the NVIDIA driver sees no GPU; check nvidia-smi and "
                                "CUDA_VISIBLE_DEVICES");
    if (!status)
        return true;

    const char *cause = NULL;
    describe(status, &cause);
    return fail(err, "the NVIDIA driver does not start: %s (error %d); %s",
                cause ? cause : "unknown error", status,
                status == SYSTEM_NOT_READY ? "start nvidia-fabricmanager" : "check nvidia-smi");
}
