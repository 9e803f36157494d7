/* A bias, dropout, a residual and LayerNorm or RMSNorm, a few rows at a time, so that each is read
 * from memory once. */
#include "kernels/cpu/norm/layer_norm.h"
#include "kernels/cpu/ops/dropout.h"
#include "kernels/sequence.h"

/* Of both kernels. */
enum { WEIGHT = 3, PLACE = 5, TOKEN_INDICES };

static LayerNorm norm_of(const Call *call, const Tensor *z, const Tensor *moments)
{
    const ResidualNormParameters *parameters = call->parameters;
    return (LayerNorm){typed_of(z),           moments->data,
                       call->in[WEIGHT].data, shape_columns(z->shape),
                       parameters->epsilon,   parameters->is_rms};
}

static int64_t factor_bytes(const Call *call)
{
    return round_up(shape_columns(call->in[0].shape), DROPOUT_RUN) * (int64_t)sizeof(float);
}

/* Without dropout, the first row's factors serve for all. */
static void draw_row(float *factors, const Call *call, int64_t row, Range rows)
{
    const ResidualNormParameters *parameters = call->parameters;
    const uint32_t *token_indices = call->in[TOKEN_INDICES].data;
    bool drops = parameters->dropout.threshold > 0;
    if (row == rows.first || drops)
        dropout_factors(factors, &parameters->dropout, call->in[PLACE].data,
                        drops ? token_indices[row] : 0, 0, shape_columns(call->in[0].shape));
}

static void add_residual(const Call *call, int64_t row, const float *factors)
{
    TypedPointer x = typed_of(&call->in[0]);
    const float *bias = call->in[1].data;
    TypedPointer residual = typed_of(&call->in[2]);
    TypedPointer z = typed_of(&call->out[1]);
    const int64_t columns = shape_columns(call->in[0].shape);
    for (int64_t c = 0; c < columns; c += LANES) {
        int64_t at = row * columns + c;
        int64_t left = columns - c;
        Vector branch = typed_load(x, at, left);
        if (bias)
            branch += vector_load(bias + c, left);
        typed_store(
            z, at, typed_load(residual, at, left) + branch * vector_load(factors + c, LANES), left);
    }
}

static void normalize_rows(const Call *call, Range rows, float *factors)
{
    LayerNorm norm = norm_of(call, &call->out[1], &call->out[2]);
    for (Range rest = rows; rest.count > 0;) {
        const Range group = layer_norm_next_group(&rest, norm.columns);
        for (int64_t row = group.first; row < rest.first; row++) {
            draw_row(factors, call, row, rows);
            add_residual(call, row, factors);
        }
        layer_norm_group(typed_of(&call->out[0]), &norm, call->in[4].data, group);
    }
}

static void normalize_pieces(const void *context, Worker *worker)
{
    const Call *call = context;
    float *factors = scratch_take(&worker->scratch, factor_bytes(call));
    while (next_piece(worker))
        normalize_rows(call, worker_range(worker, shape_rows(call->in[0].shape)), factors);
}

void CPU_KERNEL(residual_norm)(const Call *call, CpuLaunch *launch)
{
    const Shape x = call->in[0].shape;
    for_each_piece(launch, pieces_for(launch, shape_rows(x), shape_columns(x)), normalize_pieces,
                   call);
}

/* `from_y` is the row's part of dz that comes through the norm, unrounded. */
static void differentiate_residual(const Call *call, int64_t row, const float *from_y,
                                   const float *factors, ColumnSums dbias)
{
    TypedPointer dz = typed_of(&call->in[4]);
    TypedPointer dx = typed_of(&call->out[0]);
    TypedPointer dresidual = typed_of(&call->out[2]);
    const int64_t columns = shape_columns(call->in[0].shape);
    for (int64_t c = 0; c < columns; c += LANES) {
        int64_t at = row * columns + c;
        int64_t left = columns - c;
        Vector gradient = vector_load(from_y + c, left);
        if (dz.data)
            gradient += typed_load(dz, at, left);
        typed_store(dresidual, at, gradient, left);
        gradient *= vector_load(factors + c, LANES);
        if (dx.data)
            typed_store(dx, at, gradient, left);
        column_sums_add(dbias, c, gradient);
    }
    column_sums_end_row(dbias, row);
}

/* The sums are of dbias, dweight and dnorm_bias. */
static void differentiate_rows(const Call *call, Range rows, const ColumnSums sums[], void *own)
{
    LayerNorm norm = norm_of(call, &call->in[1], &call->in[2]);
    float *factors = own;
    float *from_y = (float *)((char *)own + factor_bytes(call));
    for (Range rest = rows; rest.count > 0;) {
        const Range group = layer_norm_next_group(&rest, norm.columns);
        layer_norm_group_gradient(typed_of_floats(from_y), &(LayerNormSums){sums[1], sums[2]},
                                  &norm, typed_of(&call->in[0]), group);
        for (int64_t i = 0; i < group.count; i++) {
            draw_row(factors, call, group.first + i, rows);
            differentiate_residual(call, group.first + i, from_y + i * norm.columns, factors,
                                   sums[0]);
        }
    }
}

void CPU_KERNEL(residual_norm_gradient)(const Call *call, CpuLaunch *launch)
{
    const Tensor *out = call->out;
    int64_t own_bytes =
        factor_bytes(call) + larger(factor_bytes(call), MAX_GROUP_FLOATS * (int64_t)sizeof(float));
    sum_columns(launch,
                &(ColumnLoop){call, differentiate_rows, {&out[1], &out[3], &out[4]}, own_bytes});
}
