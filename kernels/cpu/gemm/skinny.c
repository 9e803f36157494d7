/* A linear layer's forward GEMM for a few samples, as y' = b a'. The weights b are used too few
 * times to repay packing, so they are read once from where they lie, and the small a and y are
 * transposed instead. */
#include "kernels/cpu/gemm/methods.h"

/* Of b, in one GEMM. Its rows stay in L1 from one panel of samples to the next. */
enum { FEATURES = 2 * GEMM_MR, DEPTH = 512 };

static int64_t skinny_scratch_bytes(const Call *call)
{
    Shape y = call->out[0].shape;
    return (DEPTH + shape_columns(y)) * shape_rows(y) * (int64_t)sizeof(float);
}

static void start_sums(Matrix y_transposed, const Tensor *addend, int64_t samples, int64_t features)
{
    /* A bias is the same for every sample. */
    Matrix rows = {addend->data, addend->shape.rank == 1 ? 0 : features};
    matrix_transpose(y_transposed, rows, samples, features);
}

static void run_skinny(const Call *call, void *scratch)
{
    float *a = call->in[0].data;
    const float *b = call->in[1].data;
    int64_t samples = shape_rows(call->out[0].shape);
    int64_t features = shape_columns(call->out[0].shape);
    int64_t depth = shape_columns(call->in[0].shape);
    Matrix a_transposed = {scratch, samples};
    Matrix y_transposed = {a_transposed.data + DEPTH * samples, samples};
    if (call->in[2].data)
        start_sums(y_transposed, &call->in[2], samples, features);
    for (int64_t k = 0; k < depth; k += DEPTH) {
        matrix_transpose(a_transposed, (Matrix){a + k, depth}, samples, smaller(DEPTH, depth - k));
        for (int64_t f = 0; f < features; f += FEATURES)
            matrix_multiply(&(MicroGemm){
                .y = {y_transposed.data + f * samples, samples},
                .a = {b + f * depth + k, .row_stride = depth, .depth_stride = 1},
                .b = a_transposed,
                .rows = smaller(FEATURES, features - f),
                .columns = samples,
                .depth = smaller(DEPTH, depth - k),
                .add = k > 0 || call->in[2].data,
            });
    }
    matrix_transpose((Matrix){call->out[0].data, features}, y_transposed, features, samples);
}

CPU_KERNEL(skinny) = {.run = run_skinny, .scratch_bytes = skinny_scratch_bytes, .f32_only = true};
