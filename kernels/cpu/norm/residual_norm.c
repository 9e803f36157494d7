/* A bias, dropout, a residual and LayerNorm, a row at a time, so that each is read from memory
 * once. */
#include "kernels/cpu/norm/layer_norm.h"
#include "kernels/cpu/ops/dropout.h"
#include "kernels/sequence.h"

/* Of both kernels. */
enum { WEIGHT = 3, PLACE = 5, TOKEN_INDICES };

static LayerNorm norm_of(const Call *call, const Tensor *z, const Tensor *moments)
{
    const ResidualNormParameters *parameters = call->parameters;
    return (LayerNorm){typed_of(z), moments->data, call->in[WEIGHT].data, shape_columns(z->shape),
                       parameters->epsilon};
}

static int64_t factor_bytes(const Call *call)
{
    return round_up(shape_columns(call->in[0].shape), DROPOUT_RUN) * (int64_t)sizeof(float);
}

/* Without dropout, the first row's factors serve for all. */
static void draw_row(float *factors, const Call *call, int64_t row)
{
    const ResidualNormParameters *parameters = call->parameters;
    const uint32_t *token_indices = call->in[TOKEN_INDICES].data;
    if (row == 0 || parameters->dropout.threshold > 0)
        dropout_factors(factors, &parameters->dropout, call->in[PLACE].data, token_indices[row], 0,
                        shape_columns(call->in[0].shape));
}

static void run_residual_norm(const Call *call, void *scratch)
{
    TypedPointer x = typed_of(&call->in[0]);
    const float *bias = call->in[1].data;
    TypedPointer residual = typed_of(&call->in[2]);
    TypedPointer y = typed_of(&call->out[0]);
    LayerNorm norm = norm_of(call, &call->out[1], &call->out[2]);
    float *factors = scratch;
    int64_t rows = shape_rows(call->in[0].shape);
    for (int64_t row = 0; row < rows; row++) {
        draw_row(factors, call, row);
        for (int64_t c = 0; c < norm.columns; c += LANES) {
            int64_t at = row * norm.columns + c;
            int64_t left = norm.columns - c;
            Vector branch = typed_load(x, at, left) + vector_load(bias + c, left);
            Vector z = typed_load(residual, at, left) + branch * vector_load(factors + c, LANES);
            typed_store(norm.x, at, z, left);
        }
        layer_norm_row(typed_from(y, row * norm.columns), norm, call->in[4].data, row);
    }
}

typedef struct ResidualNormScratch {
    float *factors;
    float *from_y; /* what dy gives a row of z, unrounded */
    LayerNormSums norm;
    ColumnSums dbias;
} ResidualNormScratch;

static ResidualNormScratch backward_new(Scratch *scratch, const Call *call)
{
    int64_t columns = shape_columns(call->in[0].shape);
    ResidualNormScratch backward;
    backward.factors = scratch_take(scratch, factor_bytes(call));
    backward.from_y = SCRATCH_NEW(scratch, float, columns);
    backward.norm = layer_norm_sums_new(scratch, columns);
    backward.dbias = column_sums_new(scratch, columns);
    return backward;
}

static int64_t backward_bytes(const Call *call)
{
    Scratch scratch = {0};
    backward_new(&scratch, call);
    return scratch.bytes;
}

__attribute__((nonnull)) static void run_residual_norm_gradient(const Call *call, void *scratch)
{
    TypedPointer dy = typed_of(&call->in[0]);
    LayerNorm norm = norm_of(call, &call->in[1], &call->in[2]);
    TypedPointer dz = typed_of(&call->in[4]);
    TypedPointer dx = typed_of(&call->out[0]);
    TypedPointer dresidual = typed_of(&call->out[2]);
    ResidualNormScratch backward = backward_new(&(Scratch){scratch, 0}, call);
    int64_t rows = shape_rows(call->in[0].shape);
    for (int64_t row = 0; row < rows; row++) {
        layer_norm_row_gradient(typed_of_floats(backward.from_y), backward.norm, norm,
                                typed_from(dy, row * norm.columns), row);
        draw_row(backward.factors, call, row);
        for (int64_t c = 0; c < norm.columns; c += LANES) {
            int64_t at = row * norm.columns + c;
            int64_t left = norm.columns - c;
            Vector gradient = vector_load(backward.from_y + c, left);
            if (dz.data)
                gradient += typed_load(dz, at, left);
            typed_store(dresidual, at, gradient, left);
            gradient *= vector_load(backward.factors + c, LANES);
            typed_store(dx, at, gradient, left);
            column_sums_add(backward.dbias, c, gradient);
        }
        column_sums_end_row(backward.dbias, row);
    }
    column_sums_finish(typed_of(&call->out[1]), backward.dbias);
    column_sums_finish(typed_of(&call->out[3]), backward.norm.dweight);
    column_sums_finish(typed_of(&call->out[4]), backward.norm.dbias);
}

CPU_KERNEL(residual_norm) = {.run = run_residual_norm, .scratch_bytes = factor_bytes};
CPU_KERNEL(residual_norm_gradient) = {.run = run_residual_norm_gradient,
                                      .scratch_bytes = backward_bytes};
