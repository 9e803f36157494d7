#include "kernels/cuda/runtime/gpu.h"
#include "kernels/cuda/runtime/probe.h"
#include "kernels/cuda/vendor/nvrtc.h"

/* "13.0" for 13000, as the toolkit and the driver number theirs. */
static ShortText cuda_release(const char *prefix, int code)
{
    return short_text("%s%d.%d", prefix, code / 1000, code % 1000 / 10);
}

static void describe_gpus(Facts *facts)
{
    DeviceProbe probe;
    Error err;
    if (!cuda_probe(&probe, &err) || (probe.devices && !driver_load(&err))) {
        facts_add_lack(facts, "driver", err.message);
        return;
    }
    if (driver_load(&err))
        facts_add_library(facts, "driver", cuda_release("for CUDA up to ", driver_version()).text,
                          driver.cuDriverGetVersion);
    if (!probe.devices)
        facts_add_lack(facts, "GPU", probe.absence);
    for (int ordinal = 0; ordinal < probe.devices; ordinal++)
        gpu_describe(facts, ordinal);
}

static void describe_nvrtc(Facts *facts)
{
    Nvrtc nvrtc;
    Error err;
    if (nvrtc_find(&nvrtc, &err) && nvrtc_try_compiling(&err))
        facts_add_library(facts, "NVRTC", nvrtc.version.text, nvrtc.symbol);
    else
        facts_add_lack(facts, "NVRTC", err.message);
}

void cuda_describe(Facts *facts)
{
    facts_add(facts, "CUDA toolkit", "%s, with code for architectures %s and PTX for %d",
              cuda_release("", CUDA_VERSION).text, LOCKSTEP_CUDA_ARCHITECTURES,
              LOCKSTEP_CUDA_OLDEST);
    describe_gpus(facts);
    Error err;
    if (blas_load(&err))
        facts_add_library(facts, "cuBLASLt", library_version(blas.cublasLtGetVersion()).text,
                          blas.cublasLtGetVersion);
    else
        facts_add_lack(facts, "cuBLASLt", err.message);
    /* Last, for it aborts the process if one of its own parts is missing. */
    if (!dnn_load(&err)) {
        facts_add_lack(facts, "cuDNN", err.message);
        return;
    }
    facts_add_library(facts, "cuDNN", library_version(dnn.cudnnGetVersion()).text,
                      dnn.cudnnGetVersion);
    describe_nvrtc(facts);
}
