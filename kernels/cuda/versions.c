#include "kernels/cuda/versions.h"

#include "kernels/cuda/nvrtc.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Each of these changes the arithmetic. The last two are NVIDIA's. */
static const char *const variables[] = {ATTENTION_VARIABLE, "NVIDIA_TF32_OVERRIDE",
                                        "CUBLAS_EMULATE_SINGLE_PRECISION"};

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

static bool read_attention_variable(Gpu *gpu, Error *err)
{
    const char *value = getenv(ATTENTION_VARIABLE);
    gpu->keeps_attention_plain = value && *value;
    if (gpu->keeps_attention_plain && strcmp(value, "plain") != 0)
        return refuse(err, ATTENTION_VARIABLE ": '%s' is not a method; use plain, or unset it",
                      value);
    return true;
}

bool gpu_read_versions(Gpu *gpu, Error *err)
{
    if (!check_cudnn(gpu, err) || !read_attention_variable(gpu, err))
        return false;
    Nvrtc nvrtc;
    Error absence;
    gpu->has_nvrtc = nvrtc_find(&nvrtc, &absence);

    Arena arena = {0};
    const char *text = arena_format(
        &arena, "CUDA %d.%d, cuBLASLt %s, cuDNN %s for CUDA %d, NVRTC %s", CUDA_VERSION / 1000,
        CUDA_VERSION % 1000 / 10, library_version(blas.cublasLtGetVersion()).text,
        library_version(dnn.cudnnGetVersion()).text, dnn_toolkit(),
        gpu->has_nvrtc ? nvrtc.version.text : "absent");
    for (int i = 0; i < COUNT_OF(variables); i++) {
        const char *value = getenv(variables[i]);
        if (value && *value)
            text = arena_format(&arena, "%s, %s=%.8s", text, variables[i], value);
    }
    snprintf(gpu->device.libraries, sizeof gpu->device.libraries, "%s", text);
    arena_free(&arena);
    return true;
}
