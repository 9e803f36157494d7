#include "kernels/cuda/runtime/gpu.h"

#include "kernels/cuda/vendor/nvrtc.h"

#include <stdio.h>
#include <stdlib.h>

/* NVIDIA's variables that change the arithmetic. */
static const char *const variables[] = {"NVIDIA_TF32_OVERRIDE", "CUBLAS_EMULATE_SINGLE_PRECISION"};

/* cuDNN's own errors name neither cause. */
static bool check_cudnn(const Gpu *gpu, Error *err)
{
    int newest = driver_version() / 1000;
    if (dnn_toolkit() > newest)
        return fail(err,
                    "this cuDNN is for CUDA %d, which the driver does not run; use the one for "
                    "CUDA %d",
                    dnn_toolkit(), newest);
    if (gpu->capability < 75 && dnn.cudnnGetVersion() >= 91100)
        return fail(err, "cuDNN needs compute capability 7.5 since 9.11; use cuDNN 9.10");
    return true;
}

bool gpu_read_versions(Gpu *gpu, Error *err)
{
    if (!check_cudnn(gpu, err) || !gpu_options_read(&gpu->options, err))
        return false;
    gpu->device.poisons = gpu->options.poison;
    errata_add(&gpu->options.excluded, gpu->capability, dnn.cudnnGetVersion(),
               blas.cublasLtGetVersion());
    Nvrtc nvrtc;
    Error absence;
    gpu->has_nvrtc = nvrtc_find(&nvrtc, &absence);

    ScratchArena arena = {0};
    const char *text = arena_format(
        &arena, "CUDA %d.%d, cuBLASLt %s, cuDNN %s for CUDA %d, NVRTC %s", CUDA_VERSION / 1000,
        CUDA_VERSION % 1000 / 10, library_version(blas.cublasLtGetVersion()).text,
        library_version(dnn.cudnnGetVersion()).text, dnn_toolkit(),
        gpu->has_nvrtc ? nvrtc.version.text : "absent");
    if (gpu->options.plain_attention)
        text = arena_format(&arena, "%s, " ATTENTION_VARIABLE "=plain", text);
    for (int i = 0; i < COUNT_OF(variables); i++) {
        const char *value = getenv(variables[i]);
        if (value && *value)
            text = arena_format(&arena, "%s, %s=%.8s", text, variables[i], value);
    }
    snprintf(gpu->device.libraries, sizeof gpu->device.libraries, "%s", text);
    return true;
}
