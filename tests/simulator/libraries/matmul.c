/* The stand-in for cuBLASLt: D = alpha * op(A) * op(B) + beta * C + bias, all column-major. The
 * bias has an element of D's type for each row. */
#include "tests/simulator/libraries/matmul.h"

#include "tests/simulator/libraries/gemm.h"

#include <stdlib.h>
#include <string.h>

enum {
    EPILOGUE_ALIGNMENT = 16,
    WORKSPACE_ALIGNMENT = 256,
    SPLIT_WORKSPACE = 4096,
    ALGORITHM_MAGIC = 0x4c74,
    /* With split-K, this algorithm leaves out the terms past the last whole block. */
    FAULTY_ID = 66,
    FAULTY_BLOCK = 64,
    HOPPER = 90,
};

/* An algorithm relies on all the alignment that the preference promised. */
typedef struct Algorithm {
    uint32_t magic;
    int32_t id;
    int32_t splits;
    uint32_t scheme;
    uint32_t workspace;
    uint32_t alignments[OPERANDS];
    uint32_t epilogue;
    uint32_t bias_alignment;
} Algorithm;

typedef struct Matmul {
    Operation operation;
    Layout layouts[OPERANDS];
    int64_t m, n, k;
    float alpha, beta;
    int64_t dropped; /* of the k terms, the last so many */
    int input_bits;
    int partial_bits; /* of the first half of each sum */
    Span spans[OPERANDS];
    Span bias;
    Span workspace;
} Matmul;

static const char *const names[OPERANDS] = {"A", "B", "C", "D"};

/* Dimension 0 is the rows of op(operand), and 1 its columns. */
static int64_t extent(const Matmul *matmul, int operand, int dimension)
{
    const Layout *layout = &matmul->layouts[operand];
    bool transposed = operand <= B && matmul->operation.transposes[operand] != CUBLAS_OP_N;
    return dimension != transposed ? layout->columns : layout->rows;
}

/* Older GPUs take tf32 to mean fp32. */
static cublasStatus_t check_types(Matmul *matmul, int gpu)
{
    Element element = matmul->layouts[A].element;
    bool tf32 = matmul->operation.compute == CUBLAS_COMPUTE_32F_FAST_TF32;
    Element result = matmul->layouts[D].element;
    REQUIRE(matmul->layouts[B].element == element, CUBLAS_STATUS_NOT_SUPPORTED,
            "A and B differ in type");
    REQUIRE(matmul->layouts[C].element == result, CUBLAS_STATUS_NOT_SUPPORTED,
            "C and D differ in type");
    REQUIRE(result == element || result == FP32, CUBLAS_STATUS_NOT_SUPPORTED,
            "D must have the factors' type, or fp32");
    REQUIRE(element == FP32 || !tf32, CUBLAS_STATUS_NOT_SUPPORTED, "tf32 needs fp32 matrices");
    REQUIRE(element != BF16 || sim_capability(gpu) >= AMPERE, CUBLAS_STATUS_NOT_SUPPORTED,
            "bf16 needs compute capability 8.0");
    matmul->input_bits = tf32 && sim_capability(gpu) >= AMPERE ? TF32_BITS : FLOAT_BITS;
    return CUBLAS_STATUS_SUCCESS;
}

static int64_t matrix_elements(Layout layout)
{
    return (layout.columns - 1) * layout.leading + layout.rows;
}

/* The results of a batch may follow each other, or lie side by side in the leading dimension. */
static cublasStatus_t check_batches(const Matmul *matmul)
{
    Layout d = matmul->layouts[D];
    for (int i = 0; i < OPERANDS; i++) {
        Layout layout = matmul->layouts[i];
        REQUIRE(layout.batches > 0 && layout.batches == d.batches && layout.batch_stride >= 0,
                CUBLAS_STATUS_INVALID_VALUE,
                "%s is a batch of %d with a stride of %ld, and D of %d", names[i], layout.batches,
                layout.batch_stride, d.batches);
    }
    bool beside =
        d.batch_stride >= d.rows && (d.batches - 1) * d.batch_stride + d.rows <= d.leading;
    REQUIRE(d.batches == 1 || d.batch_stride >= matrix_elements(d) || beside,
            CUBLAS_STATUS_INVALID_VALUE, "the matrices of D overlap each other");
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t describe(Matmul *matmul, cublasLtHandle_t handle,
                               cublasLtMatmulDesc_t operation, cublasLtMatrixLayout_t layouts[])
{
    REQUIRE(handle && handle->gpu == sim_current_gpu(), CUBLAS_STATUS_NOT_INITIALIZED,
            "the handle's context is not current");
    REQUIRE(operation, CUBLAS_STATUS_INVALID_VALUE, "the operation is NULL");
    *matmul = (Matmul){.operation = *(const Operation *)operation};
    for (int i = 0; i < OPERANDS; i++) {
        REQUIRE(layouts[i], CUBLAS_STATUS_INVALID_VALUE, "the layout of %s is NULL", names[i]);
        Layout layout = matmul->layouts[i] = *(const Layout *)layouts[i];
        REQUIRE(layout.rows > 0 && layout.columns > 0 && layout.leading >= layout.rows,
                CUBLAS_STATUS_INVALID_VALUE, "%s is %ld x %ld with a leading dimension of %ld",
                names[i], layout.rows, layout.columns, layout.leading);
        matmul->spans[i].bytes =
            (size_t)((layout.batches - 1) * layout.batch_stride + matrix_elements(layout)) *
            element_bytes(layout.element);
    }
    int64_t m = matmul->m = extent(matmul, A, 0);
    int64_t n = matmul->n = extent(matmul, B, 1);
    int64_t k = matmul->k = extent(matmul, A, 1);
    REQUIRE(extent(matmul, B, 0) == k, CUBLAS_STATUS_INVALID_VALUE,
            "op(A) has %ld columns, but op(B) has %ld rows", k, extent(matmul, B, 0));
    for (int i = C; i <= D; i++)
        REQUIRE(extent(matmul, i, 0) == m && extent(matmul, i, 1) == n, CUBLAS_STATUS_INVALID_VALUE,
                "%s is not %ld x %ld", names[i], m, n);
    if (matmul->operation.epilogue == CUBLASLT_EPILOGUE_BIAS) {
        REQUIRE(matmul->operation.bias, CUBLAS_STATUS_INVALID_VALUE, "the bias is NULL");
        matmul->bias =
            (Span){matmul->operation.bias, m * element_bytes(matmul->layouts[D].element)};
    }
    TRY(check_batches(matmul));
    return check_types(matmul, handle->gpu);
}

/* From Hopper on, the faulty algorithm comes first, once for each split that leaves a part two
 * blocks or more. Returns false past the end of the ranking. */
static bool ranked(Algorithm *algorithm, int64_t place, const Matmul *matmul, int gpu)
{
    static const uint32_t schemes[] = {
        CUBLASLT_REDUCTION_SCHEME_INPLACE, CUBLASLT_REDUCTION_SCHEME_OUTPUT_TYPE,
        CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE, CUBLASLT_REDUCTION_SCHEME_NONE};
    int64_t parts = sim_capability(gpu) >= HOPPER ? matmul->k / FAULTY_BLOCK / 2 : 0;
    int64_t variants = parts ? parts - 1 : 0;
    if (place >= variants + SIM_COUNT(schemes))
        return false;
    if (place < variants) {
        *algorithm = (Algorithm){.id = FAULTY_ID,
                                 .splits = (int32_t)place + 2,
                                 .scheme = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE};
        return true;
    }
    uint32_t scheme = schemes[place - variants];
    *algorithm = (Algorithm){.id = 21, .splits = scheme ? 2 : 1, .scheme = scheme};
    return true;
}

cublasStatus_t cublasLtMatmulAlgoConfigGetAttribute(const cublasLtMatmulAlgo_t *chosen,
                                                    cublasLtMatmulAlgoConfigAttributes_t attribute,
                                                    void *value, size_t bytes, size_t *written)
{
    sim_call = __func__;
    Algorithm algorithm;
    memcpy(&algorithm, chosen, sizeof algorithm);
    REQUIRE(algorithm.magic == ALGORITHM_MAGIC && bytes == sizeof(int32_t),
            CUBLAS_STATUS_INVALID_VALUE, "this needs an algorithm, and four bytes for the value");
    REQUIRE(attribute == CUBLASLT_ALGO_CONFIG_ID || attribute == CUBLASLT_ALGO_CONFIG_SPLITK_NUM,
            CUBLAS_STATUS_NOT_SUPPORTED, "attribute %d is not simulated", attribute);
    /* A release may have the same fault under a number that the back end does not know. */
    if (algorithm.id == FAULTY_ID)
        algorithm.id = (int32_t)sim_setting("LOCKSTEP_SIM_FAULTY_ALGORITHM", FAULTY_ID);
    *(int32_t *)value = attribute == CUBLASLT_ALGO_CONFIG_ID ? algorithm.id : algorithm.splits;
    *written = bytes;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle,
                                              cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t wishes, int requested,
                                              cublasLtMatmulHeuristicResult_t results[], int *count)
{
    sim_call = __func__;
    Matmul matmul;
    TRY(describe(&matmul, handle, operation, (cublasLtMatrixLayout_t[]){a, b, c, d}));
    REQUIRE(wishes && requested > 0, CUBLAS_STATUS_INVALID_VALUE, "nothing is asked for");
    const Preference *preference = (const Preference *)wishes;
    for (int i = 0; i < OPERANDS; i++)
        REQUIRE(preference->alignments[i] >= element_bytes(matmul.layouts[i].element),
                CUBLAS_STATUS_INVALID_VALUE, "%s is less aligned than its elements", names[i]);
    *count = 0;
    /* Which products have an epilogue varies by GPU. Here it is sums of two terms or more. */
    if (matmul.bias.bytes && matmul.k < 2)
        return CUBLAS_STATUS_NOT_SUPPORTED;
    uintptr_t bias = matmul.bias.address | WORKSPACE_ALIGNMENT;
    Algorithm algorithm;
    for (int64_t i = 0; *count < requested && ranked(&algorithm, i, &matmul, handle->gpu); i++) {
        algorithm.magic = ALGORITHM_MAGIC;
        algorithm.workspace = algorithm.scheme ? SPLIT_WORKSPACE : 0;
        algorithm.epilogue = matmul.operation.epilogue;
        algorithm.bias_alignment = bias & -bias;
        if (algorithm.scheme & ~preference->schemes || algorithm.workspace > preference->workspace)
            continue;
        memcpy(algorithm.alignments, preference->alignments, sizeof algorithm.alignments);
        results[*count] = (cublasLtMatmulHeuristicResult_t){.workspaceSize = algorithm.workspace};
        memcpy(&results[(*count)++].algo, &algorithm, sizeof algorithm);
    }
    return CUBLAS_STATUS_SUCCESS;
}

/* NULL for a C that is not read. */
static void *matrix_of_batch(const Matmul *matmul, int operand, int64_t batch)
{
    const Layout *layout = &matmul->layouts[operand];
    char *first = span_resolve(matmul->spans[operand]);
    return first ? first + batch * layout->batch_stride * element_bytes(layout->element) : NULL;
}

/* op(operand), dense and column-major. */
static float *gather(const Matmul *matmul, int operand, int64_t batch)
{
    int64_t rows = extent(matmul, operand, 0);
    int64_t columns = extent(matmul, operand, 1);
    int64_t leading = matmul->layouts[operand].leading;
    bool transposed = matmul->operation.transposes[operand] != CUBLAS_OP_N;
    Element element = matmul->layouts[operand].element;
    const void *from = matrix_of_batch(matmul, operand, batch);
    float *to = sim_allocate((size_t)(rows * columns) * sizeof *to);
    for (int64_t j = 0; j < columns; j++)
        for (int64_t i = 0; i < rows; i++) {
            float value =
                element_read(from, element, transposed ? i * leading + j : j * leading + i);
            to[j * rows + i] = element_round(value, matmul->input_bits);
        }
    return to;
}

/* Read by rows, column-major matrices are their transposes, so the factors change places. */
static void multiply(float *product, const float *a, const float *b, const Matmul *matmul)
{
    int64_t m = matmul->m;
    int64_t k = matmul->k;
    int64_t terms = k - matmul->dropped;
    int64_t half = matmul->partial_bits == FLOAT_BITS ? terms : terms / 2;
    gemm_add(&(Gemm){matmul->n, m, half, b, k, 1, a, m, product, m});
    for (int64_t i = 0; i < m * matmul->n; i++)
        product[i] = element_round(product[i], matmul->partial_bits);
    gemm_add(&(Gemm){matmul->n, m, terms - half, b + half, k, 1, a + half * m, m, product, m});
}

/* As on an H100, with cuBLASLt 13.1: in these cases the product is rounded to D's type before the
 * bias or C is added. */
static bool rounds_twice(const Matmul *matmul)
{
    bool is_aligned = true;
    for (int i = 0; i < OPERANDS; i++) {
        const Layout *layout = &matmul->layouts[i];
        is_aligned &= layout->leading * element_bytes(layout->element) % EPILOGUE_ALIGNMENT == 0;
    }
    bool adds_in_memory = matmul->beta == 1 && matmul->spans[C].address == matmul->spans[D].address;
    return is_aligned ? adds_in_memory : matmul->bias.bytes != 0;
}

static void run_one(const Matmul *matmul, int64_t batch)
{
    int64_t m = matmul->m;
    float *a = gather(matmul, A, batch);
    float *b = gather(matmul, B, batch);
    float *product = sim_allocate((size_t)(m * matmul->n) * sizeof *product);
    multiply(product, a, b, matmul);

    Element element = matmul->layouts[D].element;
    const void *c = matrix_of_batch(matmul, C, batch);
    void *d = matrix_of_batch(matmul, D, batch);
    const void *bias = span_resolve(matmul->bias);
    int bits = rounds_twice(matmul) ? element_bits(element) : FLOAT_BITS;
    for (int64_t j = 0; j < matmul->n; j++)
        for (int64_t i = 0; i < m; i++) {
            float old = c ? element_read(c, element, j * matmul->layouts[C].leading + i) : 0;
            float sum =
                element_round(matmul->alpha * product[j * m + i], bits) + matmul->beta * old;
            element_write(d, element, j * matmul->layouts[D].leading + i,
                          bias ? sum + element_read(bias, element, i) : sum);
        }
    free(a);
    free(b);
    free(product);
}

static bool run_matmul(void *arguments)
{
    const Matmul *matmul = arguments;
    sim_poison(span_resolve(matmul->workspace), matmul->workspace.bytes);
    for (int64_t batch = 0; batch < matmul->layouts[D].batches; batch++)
        run_one(matmul, batch);
    return true;
}

static cublasStatus_t check_memory(const Matmul *matmul, const Algorithm *algorithm, int gpu)
{
    const Span *spans = matmul->spans;
    bool in_place = spans[C].address == spans[D].address && spans[C].bytes == spans[D].bytes;
    for (int i = 0; i < OPERANDS; i++) {
        if (!span_check(spans[i], gpu, algorithm->alignments[i], names[i]))
            return CUBLAS_STATUS_INVALID_VALUE;
        if (span_overlaps(spans[i], matmul->workspace))
            sim_abort("the workspace overlaps %s", names[i]);
        if (i != D && !(i == C && in_place) && span_overlaps(spans[i], spans[D]))
            sim_abort("D overlaps %s", names[i]);
    }
    if (!span_check(matmul->bias, gpu, algorithm->bias_alignment, "the bias"))
        return CUBLAS_STATUS_INVALID_VALUE;
    if (span_overlaps(matmul->bias, matmul->workspace) || span_overlaps(matmul->bias, spans[D]))
        sim_abort("the bias overlaps the workspace or D");
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                              const void *alpha, const void *a, cublasLtMatrixLayout_t a_layout,
                              const void *b, cublasLtMatrixLayout_t b_layout, const void *beta,
                              const void *c, cublasLtMatrixLayout_t c_layout, void *d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t *chosen,
                              void *workspace, size_t workspace_bytes, cudaStream_t stream)
{
    sim_call = __func__;
    if (sim_injected(sim_current_gpu()))
        return CUBLAS_STATUS_ALLOC_FAILED;
    Matmul matmul;
    TRY(describe(&matmul, handle, operation,
                 (cublasLtMatrixLayout_t[]){a_layout, b_layout, c_layout, d_layout}));
    REQUIRE(alpha && beta, CUBLAS_STATUS_INVALID_VALUE, "alpha or beta is NULL");
    Algorithm algorithm = {0};
    if (chosen)
        memcpy(&algorithm, chosen, sizeof algorithm);
    REQUIRE(algorithm.magic == ALGORITHM_MAGIC, CUBLAS_STATUS_INVALID_VALUE,
            "the algorithm did not come from the heuristic");
    REQUIRE(algorithm.epilogue == matmul.operation.epilogue, CUBLAS_STATUS_NOT_SUPPORTED,
            "the algorithm was chosen for another epilogue");
    REQUIRE(workspace_bytes >= algorithm.workspace, CUBLAS_STATUS_NOT_SUPPORTED,
            "the algorithm needs a workspace of %u bytes", algorithm.workspace);
    Span offered = {(uintptr_t)workspace, workspace_bytes};
    if (!span_check(offered, handle->gpu, WORKSPACE_ALIGNMENT, "the workspace"))
        return CUBLAS_STATUS_INVALID_VALUE;

    matmul.workspace = (Span){offered.address, algorithm.workspace};
    bool splits_in_output = algorithm.scheme & (CUBLASLT_REDUCTION_SCHEME_INPLACE |
                                                CUBLASLT_REDUCTION_SCHEME_OUTPUT_TYPE);
    matmul.partial_bits = splits_in_output ? element_bits(matmul.layouts[D].element) : FLOAT_BITS;
    matmul.dropped = algorithm.id == FAULTY_ID ? matmul.k % FAULTY_BLOCK : 0;
    matmul.alpha = *(const float *)alpha;
    matmul.beta = *(const float *)beta;
    const void *addresses[OPERANDS] = {a, b, c, d};
    for (int i = 0; i < OPERANDS; i++)
        matmul.spans[i].address = (uintptr_t)addresses[i];
    if (matmul.beta == 0)
        matmul.spans[C].bytes = 0;
    TRY(check_memory(&matmul, &algorithm, handle->gpu));
    return sim_submit(stream, handle->gpu, (Task){run_matmul, &matmul, sizeof matmul, false})
               ? CUBLAS_STATUS_EXECUTION_FAILED
               : CUBLAS_STATUS_SUCCESS;
}
