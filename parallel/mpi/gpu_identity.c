#include "parallel/mpi/gpu_identity.h"

#include "kernels/cuda/runtime/probe.h"

#include <dlfcn.h>

/* Like the probe, this needs no CUDA header. */
bool gpu_identify(GpuIdentity *identity, int ordinal, Error *err)
{
    void *library = dlopen(DRIVER_FILE, RTLD_NOW | RTLD_NOLOAD);
    int (*get_device)(int *, int) = dlsym(library, "cuDeviceGet");
    int (*get_uuid)(GpuIdentity *, int) = dlsym(library, "cuDeviceGetUuid_v2");
    int device;
    if (!get_device || !get_uuid || get_device(&device, ordinal) || get_uuid(identity, device))
        return fail(err, "the NVIDIA driver gives no UUID for GPU %d; check nvidia-smi", ordinal);
    return true;
}
