/* The back end of a build without CUDA. Its probe never offers a device to open. */
#include "kernels/cuda/runtime/probe.h"

#include <stdio.h>

#define ABSENCE                                                                                  \
    "this build has no CUDA back end, because " LOCKSTEP_CUDA_LACK "; install the CUDA toolkit " \
    "and cuDNN 9, and build with -DLOCKSTEP_CUDA=ON"

static bool probe_without_cuda(DeviceProbe *probe, Error *err)
{
    if (!cuda_probe(probe, err))
        return false;
    if (probe->devices)
        return fail(err, "this machine has a GPU, but " ABSENCE);
    snprintf(probe->absence, sizeof probe->absence, ABSENCE);
    return true;
}

static void describe_without_cuda(Facts *facts)
{
    DeviceProbe probe;
    Error err;
    facts_add_lack(facts, "CUDA toolkit", ABSENCE);
    if (!cuda_probe(&probe, &err))
        facts_add_lack(facts, "driver", err.message);
    else if (!probe.devices)
        facts_add_lack(facts, "GPU", probe.absence);
    else
        facts_add(facts, "GPU", "the driver sees %d", probe.devices);
}

const Backend cuda_backend = {
    CUDA_BACKEND_NAMES,
    .probe = probe_without_cuda,
    .describe = describe_without_cuda,
};
