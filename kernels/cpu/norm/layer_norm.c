/* LayerNorm and RMSNorm, a row at a time: the first pass over a row brings it into cache for the
 * others. */
#include "kernels/cpu/norm/layer_norm.h"

#include "kernels/cpu/simd/row_sum.h"

/* Each lane of a RowSum takes this many columns' terms as floats. */
#define BLOCK_COLUMNS (TERMS_PER_SUM * LINE_FLOATS)

/* The means over a row of d = x - origin and of its square. */
typedef struct RawMoments {
    double first, second;
} RawMoments;

static RawMoments measure_row(TypedPointer x, float origin, int64_t columns)
{
    RowSum values = {0};
    RowSum squares = {0};
    for (int64_t block = 0; block < columns; block += BLOCK_COLUMNS) {
        int64_t end = smaller(block + BLOCK_COLUMNS, columns);
        for (int64_t first = block; first < block + LINE_FLOATS; first += LANES) {
            Vector sum = {0};
            Vector square = {0};
            for (int64_t c = first; c < end; c += LINE_FLOATS) {
                Vector d = vector_first(typed_load(x, c, columns - c) - origin, columns - c);
                sum += d;
                square = vector_multiply_add(d, d, square);
            }
            row_sum_add(&values, first, sum);
            row_sum_add(&squares, first, square);
        }
    }
    return (RawMoments){row_sum_total(values) / (double)columns,
                        row_sum_total(squares) / (double)columns};
}

static float inverse_std(LayerNorm norm, int64_t row)
{
    return 1 / sqrtf(norm.moments[2 * row + 1] + norm.epsilon);
}

void layer_norm_row(TypedPointer y, LayerNorm norm, const float *bias, int64_t row)
{
    int64_t columns = norm.columns;
    TypedPointer x = typed_from(norm.x, row * columns);
    /* A rough mean cancels before anything is squared. */
    float rough = norm.is_rms ? 0 : (float)measure_row(x, 0, columns).first;
    RawMoments raw = measure_row(x, rough, columns);
    if (norm.is_rms)
        raw.first = 0;
    float mean = norm.moments[2 * row] = (float)(rough + raw.first);
    norm.moments[2 * row + 1] = (float)(raw.second - raw.first * raw.first);
    float inverse = inverse_std(norm, row);
    for (int64_t c = 0; c < columns; c += LANES) {
        int64_t left = columns - c;
        Vector unit = (typed_load(x, c, left) - mean) * inverse;
        Vector weight = vector_load(norm.weight + c, left);
        Vector shift = bias ? vector_load(bias + c, left) : vector_of(0);
        typed_store(y, c, vector_multiply_add(unit, weight, shift), left);
    }
}

/* With u the normalized x and g = dy * weight: dx = (g - mean(g) - u * mean(g * u)) / std. */
void layer_norm_row_gradient(TypedPointer dx, LayerNormSums sums, LayerNorm norm, TypedPointer dy,
                             int64_t row)
{
    int64_t columns = norm.columns;
    TypedPointer x = typed_from(norm.x, row * columns);
    const float *weight = norm.weight;
    float mean = norm.moments[2 * row];
    float inverse = inverse_std(norm, row);
    RowSum g_total = {0};
    RowSum gu_total = {0};
    for (int64_t block = 0; block < columns; block += BLOCK_COLUMNS) {
        int64_t end = smaller(block + BLOCK_COLUMNS, columns);
        for (int64_t first = block; first < block + LINE_FLOATS; first += LANES) {
            Vector g_sum = {0};
            Vector gu_sum = {0};
            for (int64_t c = first; c < end; c += LINE_FLOATS) {
                int64_t left = columns - c;
                Vector gradient = typed_load(dy, c, left);
                Vector unit = vector_first((typed_load(x, c, left) - mean) * inverse, left);
                Vector g = gradient * vector_load(weight + c, left);
                g_sum += g;
                gu_sum = vector_multiply_add(g, unit, gu_sum);
                column_sums_add(sums.dweight, c, gradient * unit);
                column_sums_add(sums.dbias, c, gradient);
            }
            row_sum_add(&g_total, first, g_sum);
            row_sum_add(&gu_total, first, gu_sum);
        }
    }
    column_sums_end_row(sums.dweight, row);
    column_sums_end_row(sums.dbias, row);
    float g_mean = norm.is_rms ? 0 : (float)(row_sum_total(g_total) / (double)columns);
    float gu_mean = (float)(row_sum_total(gu_total) / (double)columns);
    for (int64_t c = 0; c < columns; c += LANES) {
        int64_t left = columns - c;
        Vector g = typed_load(dy, c, left) * vector_load(weight + c, left);
        Vector unit = (typed_load(x, c, left) - mean) * inverse;
        typed_store(dx, c, (g - g_mean - unit * gu_mean) * inverse, left);
    }
}

static LayerNorm norm_of(const Call *call, const Tensor *x, const Tensor *moments,
                         const Tensor *weight)
{
    const LayerNormParameters *parameters = call->parameters;
    return (LayerNorm){typed_of(x),         moments->data,
                       weight->data,        shape_columns(x->shape),
                       parameters->epsilon, parameters->is_rms};
}

static void normalize_rows(const void *context, Range rows)
{
    const Call *call = context;
    LayerNorm norm = norm_of(call, &call->in[0], &call->out[1], &call->in[1]);
    TypedPointer y = typed_of(&call->out[0]);
    for (int64_t row = rows.first; row < rows.first + rows.count; row++)
        layer_norm_row(typed_from(y, row * norm.columns), norm, call->in[2].data, row);
}

void CPU_KERNEL(layer_norm)(const Call *call, CpuLaunch *launch)
{
    const Shape x = call->in[0].shape;
    for_each_range(launch, shape_rows(x), shape_columns(x), normalize_rows, call);
}

static void differentiate_rows(const Call *call, Range rows, const ColumnSums sums[], void *own)
{
    (void)own;
    LayerNorm norm = norm_of(call, &call->in[1], &call->in[2], &call->in[3]);
    TypedPointer dy = typed_of(&call->in[0]);
    TypedPointer dx = typed_of(&call->out[0]);
    for (int64_t row = rows.first; row < rows.first + rows.count; row++)
        layer_norm_row_gradient(typed_from(dx, row * norm.columns),
                                (LayerNormSums){sums[0], sums[1]}, norm,
                                typed_from(dy, row * norm.columns), row);
}

void CPU_KERNEL(layer_norm_gradient)(const Call *call, CpuLaunch *launch)
{
    sum_columns(launch,
                &(ColumnLoop){call, differentiate_rows, .totals = {&call->out[1], &call->out[2]}});
}
