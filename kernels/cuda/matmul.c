/* cuBLASLt is column-major, so it sees each of our matrices transposed. It is therefore asked for
 * y^T = op(b)^T op(a)^T: its A is our b, and its B our a. */
#include "kernels/cuda/pass.h"

/* What NVIDIA advises for Hopper and later. Fixed, so that it cannot change the choice. */
enum { WORKSPACE_LIMIT = 32 << 20 };

typedef struct Product {
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t a;
    cublasLtMatrixLayout_t b;
    cublasLtMatrixLayout_t y;
    cublasLtMatmulPreference_t preference;
    cublasLtMatmulHeuristicResult_t choice;
} Product;

static bool describe_matrix(cublasLtMatrixLayout_t *layout, Shape shape, Error *err)
{
    int64_t columns = shape_columns(shape);
    cudaDataType type = shape.type == TYPE_BF16 ? CUDA_R_16BF : CUDA_R_32F;
    return BLAS(err, cublasLtMatrixLayoutCreate, layout, type, columns, shape_rows(shape), columns);
}

static bool set_transpose(Product *product, cublasLtMatmulDescAttributes_t operand, bool transpose,
                          Error *err)
{
    int32_t operation = transpose ? CUBLAS_OP_T : CUBLAS_OP_N;
    return BLAS(err, cublasLtMatmulDescSetAttribute, product->operation, operand, &operation,
                sizeof operation);
}

/* The heuristics assume 256-byte alignment, which every tensor has. A long sum may be split only
 * if its parts stay in fp32, whatever the type of the result. */
static bool choose_algorithm(Product *product, Gpu *gpu, Error *err)
{
    uint64_t limit = WORKSPACE_LIMIT;
    uint32_t schemes = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
    int found = 0;
    if (!BLAS(err, cublasLtMatmulPreferenceCreate, &product->preference) ||
        !BLAS(err, cublasLtMatmulPreferenceSetAttribute, product->preference,
              CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &limit, sizeof limit) ||
        !BLAS(err, cublasLtMatmulPreferenceSetAttribute, product->preference,
              CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, &schemes, sizeof schemes) ||
        !BLAS(err, cublasLtMatmulAlgoGetHeuristic, gpu->blas, product->operation, product->b,
              product->a, product->y, product->y, product->preference, 1, &product->choice, &found))
        return false;
    if (!found)
        return fail(err, "cuBLASLt has no algorithm for this product");
    return blas_check(product->choice.state, "cublasLtMatmulAlgoGetHeuristic", err);
}

static bool product_prepare(void *state, Gpu *gpu, const Call *call, Error *err)
{
    Product *product = state;
    const MatmulParameters *parameters = call->parameters;
    bool tf32 = call->tf32 && call->in[0].shape.type == TYPE_F32;
    cublasComputeType_t compute = tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
    return BLAS(err, cublasLtMatmulDescCreate, &product->operation, compute, CUDA_R_32F) &&
           set_transpose(product, CUBLASLT_MATMUL_DESC_TRANSA, parameters->transpose_b, err) &&
           set_transpose(product, CUBLASLT_MATMUL_DESC_TRANSB, parameters->transpose_a, err) &&
           describe_matrix(&product->a, call->in[0].shape, err) &&
           describe_matrix(&product->b, call->in[1].shape, err) &&
           describe_matrix(&product->y, call->out[0].shape, err) &&
           choose_algorithm(product, gpu, err);
}

static void product_release(void *state)
{
    Product *product = state;
    const cublasLtMatrixLayout_t layouts[] = {product->a, product->b, product->y};
    for (int i = 0; i < COUNT_OF(layouts); i++)
        if (layouts[i])
            blas.cublasLtMatrixLayoutDestroy(layouts[i]);
    if (product->preference)
        blas.cublasLtMatmulPreferenceDestroy(product->preference);
    if (product->operation)
        blas.cublasLtMatmulDescDestroy(product->operation);
}

static const PlanKind product_kind = {
    .state_bytes = sizeof(Product),
    .parameter_bytes = sizeof(MatmulParameters),
    .prepare = product_prepare,
    .release = product_release,
};

bool cuda_matmul_kernel(Pass *pass, const Call *call, Error *err)
{
    const Product *product = pass_plan(pass, &product_kind, call, err);
    if (!product)
        return false;
    size_t workspace_bytes = product->choice.workspaceSize;
    void *workspace = pass_scratch(pass, workspace_bytes);
    const float alpha = 1;
    const float beta = 0;
    void *y = call->out[0].data;
    return pass->rehearsal ||
           BLAS(err, cublasLtMatmul, pass->gpu->blas, product->operation, &alpha, call->in[1].data,
                product->b, call->in[0].data, product->a, &beta, y, product->y, y, product->y,
                &product->choice.algo, workspace, workspace_bytes, pass->gpu->compute);
}
