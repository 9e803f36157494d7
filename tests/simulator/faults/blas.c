/* Faults in the use of cuBLASLt. Each is planted in one product, D [M, N] = A [M, K] B [K, N]. */
#include "tests/simulator/faults/rig.h"

#include <cublasLt.h>

enum { M = 64, N = VALUES / M, K = 16 };

typedef struct Faults {
    bool swapped_in_a, swapped_in_b, misaligned, in_place, adds_to_nothing;
} Faults;

static cublasLtMatrixLayout_t layout_new(int rows, int columns, bool swapped)
{
    cublasLtMatrixLayout_t layout;
    MUST(cublasLtMatrixLayoutCreate(&layout, CUDA_R_32F, rows, columns, swapped ? columns : rows));
    return layout;
}

/* A is ones, and so is B, which zeros follow. */
static void multiply(Faults faults)
{
    Rig rig = rig_open(0);
    float *d = rig_allocate(VALUES * sizeof(float));
    rig_fill(&rig, rig.stream, rig.a, 1);
    rig_fill(&rig, rig.stream, rig.b, 1);
    size_t b_bytes = sizeof(float) * K * N;
    MUST(cuMemsetD8Async((CUdeviceptr)rig.b + b_bytes, 0, VALUES * sizeof(float) - b_bytes,
                         rig.stream));

    cublasLtHandle_t handle;
    cublasLtMatmulDesc_t operation;
    cublasLtMatmulPreference_t preference;
    MUST(cublasLtCreate(&handle));
    MUST(cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    MUST(cublasLtMatmulPreferenceCreate(&preference));
    cublasLtMatrixLayout_t a_layout = layout_new(M, K, faults.swapped_in_a);
    cublasLtMatrixLayout_t b_layout = layout_new(K, N, faults.swapped_in_b);
    cublasLtMatrixLayout_t d_layout = layout_new(M, N, false);
    cublasLtMatmulHeuristicResult_t choice;
    int found;
    MUST(cublasLtMatmulAlgoGetHeuristic(handle, operation, a_layout, b_layout, d_layout, d_layout,
                                        preference, 1, &choice, &found));
    const float alpha = 1, beta = faults.adds_to_nothing;
    MUST(cublasLtMatmul(handle, operation, &alpha, rig.a + faults.misaligned, a_layout, rig.b,
                        b_layout, &beta, d, d_layout, faults.in_place ? rig.a : d, d_layout,
                        &choice.algo, NULL, 0, rig.stream));
    rig_expect(&rig, d, K);
}

#define SCENARIO(fault)                      \
    static void fault(bool faulty)           \
    {                                        \
        multiply((Faults){.fault = faulty}); \
    }

SCENARIO(swapped_in_a)
SCENARIO(swapped_in_b)
SCENARIO(misaligned)
SCENARIO(in_place)
SCENARIO(adds_to_nothing)

const Scenario blas_scenarios[] = {
    {"leading dimension swapped for a smaller", swapped_in_a, "with a leading dimension of 16"},
    {"leading dimension swapped for a larger", swapped_in_b, "wrong value 0"},
    {"matrix less aligned than promised", misaligned, "A is not aligned to 256 bytes"},
    {"product in place", in_place, "D overlaps A"},
    {"product added to unwritten memory", adds_to_nothing, "wrong value nan"},
    {0},
};
