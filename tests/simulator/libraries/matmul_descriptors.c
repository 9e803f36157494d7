/* The stand-in for cuBLASLt: handles and descriptors. */
#include "tests/simulator/libraries/matmul.h"

#include <stdlib.h>
#include <string.h>

enum { ASSUMED_ALIGNMENT = 256 };

size_t cublasLtGetVersion(void)
{
    return sim_setting("LOCKSTEP_SIM_CUBLAS", CUBLAS_VERSION);
}

const char *cublasLtGetStatusString(cublasStatus_t status)
{
    switch (status) {
    case CUBLAS_STATUS_SUCCESS:
        return "success";
    case CUBLAS_STATUS_NOT_INITIALIZED:
        return "the library was not initialized";
    case CUBLAS_STATUS_INVALID_VALUE:
        return "an unsupported value or parameter was passed to the function";
    case CUBLAS_STATUS_NOT_SUPPORTED:
        return "the requested functionality is not supported";
    case CUBLAS_STATUS_ALLOC_FAILED:
        return "the resource allocation failed";
    default:
        return "the function failed to launch on the GPU";
    }
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle)
{
    sim_call = __func__;
    if (sim_injected(sim_current_gpu()))
        return CUBLAS_STATUS_ALLOC_FAILED;
    int gpu = sim_current_gpu();
    REQUIRE(gpu >= 0, CUBLAS_STATUS_NOT_INITIALIZED, "no context is current on this thread");
    *handle = sim_allocate(sizeof **handle);
    (*handle)->gpu = gpu;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle)
{
    sim_call = __func__;
    REQUIRE(handle, CUBLAS_STATUS_NOT_INITIALIZED, "the handle is NULL");
    int gpu = handle->gpu;
    free(handle);
    REQUIRE(gpu == sim_current_gpu(), CUBLAS_STATUS_NOT_INITIALIZED,
            "the handle's context is not current");
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t set(void *member, size_t member_bytes, const void *value, size_t bytes)
{
    REQUIRE(value && bytes == member_bytes, CUBLAS_STATUS_INVALID_VALUE,
            "the attribute takes %zu bytes, not %zu", member_bytes, bytes);
    memcpy(member, value, bytes);
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t not_simulated(int attribute)
{
    sim_report("attribute %d is not simulated", attribute);
    return CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *result, cublasComputeType_t compute,
                                        cudaDataType_t scale)
{
    sim_call = __func__;
    REQUIRE(scale == CUDA_R_32F &&
                (compute == CUBLAS_COMPUTE_32F || compute == CUBLAS_COMPUTE_32F_PEDANTIC ||
                 compute == CUBLAS_COMPUTE_32F_FAST_TF32),
            CUBLAS_STATUS_NOT_SUPPORTED, "only fp32 and tf32 arithmetic is simulated");
    Operation *operation = sim_allocate(sizeof *operation);
    *operation = (Operation){compute, {CUBLAS_OP_N, CUBLAS_OP_N}, CUBLASLT_EPILOGUE_DEFAULT, 0};
    *result = (cublasLtMatmulDesc_t)operation;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t descriptor,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void *value, size_t bytes)
{
    sim_call = __func__;
    Operation *operation = (Operation *)descriptor;
    if (attribute == CUBLASLT_MATMUL_DESC_BIAS_POINTER)
        return set(&operation->bias, sizeof operation->bias, value, bytes);
    if (attribute == CUBLASLT_MATMUL_DESC_EPILOGUE) {
        TRY(set(&operation->epilogue, sizeof operation->epilogue, value, bytes));
        REQUIRE(operation->epilogue == CUBLASLT_EPILOGUE_DEFAULT ||
                    operation->epilogue == CUBLASLT_EPILOGUE_BIAS,
                CUBLAS_STATUS_NOT_SUPPORTED, "epilogue %u is not simulated", operation->epilogue);
        return CUBLAS_STATUS_SUCCESS;
    }
    if (attribute != CUBLASLT_MATMUL_DESC_TRANSA && attribute != CUBLASLT_MATMUL_DESC_TRANSB)
        return not_simulated(attribute);
    int32_t *transpose = &operation->transposes[attribute == CUBLASLT_MATMUL_DESC_TRANSA ? A : B];
    TRY(set(transpose, sizeof *transpose, value, bytes));
    REQUIRE(*transpose >= CUBLAS_OP_N && *transpose <= CUBLAS_OP_C, CUBLAS_STATUS_INVALID_VALUE,
            "%d is not an operation", *transpose);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t descriptor)
{
    free(descriptor);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *result, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t leading)
{
    sim_call = __func__;
    REQUIRE(type == CUDA_R_32F || type == CUDA_R_16BF || type == CUDA_R_16F,
            CUBLAS_STATUS_NOT_SUPPORTED, "only fp32, bf16 and fp16 matrices are simulated");
    Element element = type == CUDA_R_16BF ? BF16 : type == CUDA_R_16F ? FP16 : FP32;
    Layout *layout = sim_allocate(sizeof *layout);
    *layout = (Layout){(int64_t)rows, (int64_t)columns, leading, element, 1, 0};
    *result = (cublasLtMatrixLayout_t)layout;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t descriptor,
                                                cublasLtMatrixLayoutAttribute_t attribute,
                                                const void *value, size_t bytes)
{
    sim_call = __func__;
    Layout *layout = (Layout *)descriptor;
    if (attribute == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT)
        return set(&layout->batches, sizeof layout->batches, value, bytes);
    if (attribute == CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET)
        return set(&layout->batch_stride, sizeof layout->batch_stride, value, bytes);
    return not_simulated(attribute);
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout)
{
    free(layout);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *result)
{
    Preference *preference = sim_allocate(sizeof *preference);
    preference->schemes = CUBLASLT_REDUCTION_SCHEME_MASK;
    for (int i = 0; i < OPERANDS; i++)
        preference->alignments[i] = ASSUMED_ALIGNMENT;
    *result = (cublasLtMatmulPreference_t)preference;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t descriptor,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void *value, size_t bytes)
{
    sim_call = __func__;
    Preference *preference = (Preference *)descriptor;
    if (attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)
        return set(&preference->workspace, sizeof preference->workspace, value, bytes);
    if (attribute == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK)
        return set(&preference->schemes, sizeof preference->schemes, value, bytes);
    int operand = (int)attribute - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
    if (operand < A || operand > D)
        return not_simulated(attribute);
    uint32_t *alignment = &preference->alignments[operand];
    TRY(set(alignment, sizeof *alignment, value, bytes));
    REQUIRE(*alignment >= sizeof(uint16_t) && !(*alignment & (*alignment - 1)),
            CUBLAS_STATUS_INVALID_VALUE, "elements cannot be aligned to %u bytes", *alignment);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference)
{
    free(preference);
    return CUBLAS_STATUS_SUCCESS;
}
