/* LayerNorm and RMSNorm. The first pass over a group of rows brings it into cache for the others.
 */
#include "kernels/cpu/norm/layer_norm.h"

#include "kernels/cpu/simd/row_sum.h"

/* Each lane of a RowSum takes this many columns' terms as floats. */
#define BLOCK_COLUMNS (TERMS_PER_SUM * LINE_FLOATS)

/* Two sums along a row, or their means. */
typedef struct RowTerms {
    Vector first, second;
} RowTerms;

typedef struct RowMeans {
    double first, second;
} RowMeans;

/* What a pass knows of a row. Without dy, it measures d = x - mean and its square. */
typedef struct NormRow {
    TypedPointer x, dy;
    const float *weight;
    float mean, inverse_std;
    LayerNormSums sums;
} NormRow;

INLINE Vector normalized(const NormRow *row, int64_t c, int64_t left)
{
    return (typed_load(row->x, c, left) - row->mean) * row->inverse_std;
}

/* The terms are d and its square, or backward g and g * u. */
INLINE RowTerms add_terms(RowTerms sums, const NormRow *row, int64_t c, int64_t left, bool backward)
{
    if (!backward) {
        Vector d = vector_first(typed_load(row->x, c, left) - row->mean, left);
        return (RowTerms){sums.first + d, vector_multiply_add(d, d, sums.second)};
    }
    Vector dy = typed_load(row->dy, c, left);
    Vector u = vector_first(normalized(row, c, left), left);
    Vector g = dy * vector_load(row->weight + c, left);
    column_sums_add(row->sums.dweight, c, dy * u);
    column_sums_add(row->sums.dbias, c, dy);
    return (RowTerms){sums.first + g, vector_multiply_add(g, u, sums.second)};
}

INLINE RowMeans measure_row(NormRow row, int64_t columns, bool backward)
{
    RowSum firsts = {0};
    RowSum seconds = {0};
    for (int64_t block = 0; block < columns; block += BLOCK_COLUMNS) {
        int64_t end = smaller(block + BLOCK_COLUMNS, columns);
        UNROLL
        for (int64_t lane = 0; lane < LINE_FLOATS; lane += LANES) {
            RowTerms sums = {0};
            int64_t c = block + lane;
            for (; c + LANES <= end; c += LINE_FLOATS)
                sums = add_terms(sums, &row, c, LANES, backward);
            if (c < end)
                sums = add_terms(sums, &row, c, end - c, backward);
            row_sum_add(&firsts, lane, sums.first);
            row_sum_add(&seconds, lane, sums.second);
        }
    }
    return (RowMeans){row_sum_total(firsts) / (double)columns,
                      row_sum_total(seconds) / (double)columns};
}

INLINE NormRow row_at(LayerNorm norm, int64_t row)
{
    return (NormRow){typed_from(norm.x, row * norm.columns), .weight = norm.weight,
                     .mean = norm.moments[2 * row],
                     .inverse_std = 1 / sqrtf(norm.moments[2 * row + 1] + norm.epsilon)};
}

INLINE void store_y(TypedPointer y, const NormRow *row, const float *bias, int64_t c, int64_t left)
{
    Vector shift = bias ? vector_load(bias + c, left) : vector_of(0);
    Vector weight = vector_load(row->weight + c, left);
    typed_store(y, c, vector_multiply_add(normalized(row, c, left), weight, shift), left);
}

INLINE void normalize_group(TypedPointer y, LayerNorm norm, const float *bias, Range group,
                            bool bf16)
{
    norm.x.bf16 = bf16;
    const int64_t columns = norm.columns, end = group.first + group.count;
    /* A rough mean cancels before anything is squared. */
    for (int64_t i = group.first; i < end; i++) {
        const NormRow row = {.x = typed_from(norm.x, i * columns)};
        norm.moments[2 * i] = norm.is_rms ? 0 : (float)measure_row(row, columns, false).first;
    }
    for (int64_t i = group.first; i < end; i++) {
        const NormRow row = {typed_from(norm.x, i * columns), .mean = norm.moments[2 * i]};
        const RowMeans raw = measure_row(row, columns, false);
        const double shift = norm.is_rms ? 0 : raw.first;
        norm.moments[2 * i] = (float)(row.mean + shift);
        norm.moments[2 * i + 1] = (float)(raw.second - shift * shift);
    }
    for (int64_t i = group.first; i < end; i++) {
        const NormRow row = row_at(norm, i);
        int64_t c = 0;
        for (; c + LANES <= columns; c += LANES)
            store_y(typed_from(y, i * columns), &row, bias, c, LANES);
        if (c < columns)
            store_y(typed_from(y, i * columns), &row, bias, c, columns - c);
    }
}

void layer_norm_group(TypedPointer y, const LayerNorm *norm, const float *bias, Range group)
{
    if (norm->x.bf16)
        normalize_group(y, *norm, bias, group, true);
    else
        normalize_group(y, *norm, bias, group, false);
}

INLINE void store_dx(TypedPointer dx, const NormRow *row, const float means[2], int64_t c,
                     int64_t left)
{
    Vector g = typed_load(row->dy, c, left) * vector_load(row->weight + c, left);
    typed_store(dx, c, (g - means[0] - normalized(row, c, left) * means[1]) * row->inverse_std,
                left);
}

/* With u the normalized x and g = dy * weight: dx = (g - mean(g) - u * mean(g * u)) / std. */
INLINE void differentiate_group(TypedPointer dx, LayerNormSums sums, LayerNorm norm,
                                TypedPointer dy, Range group, bool bf16)
{
    norm.x.bf16 = bf16;
    const int64_t columns = norm.columns;
    RowMeans means[MAX_GROUP_ROWS];
    for (int64_t i = 0; i < group.count; i++) {
        NormRow row = row_at(norm, group.first + i);
        row.dy = typed_from(dy, (group.first + i) * columns);
        row.sums = sums;
        means[i] = measure_row(row, columns, true);
        column_sums_end_row(sums.dweight, group.first + i);
        column_sums_end_row(sums.dbias, group.first + i);
    }
    for (int64_t i = 0; i < group.count; i++, dx = typed_from(dx, columns)) {
        NormRow row = row_at(norm, group.first + i);
        row.dy = typed_from(dy, (group.first + i) * columns);
        const float rounded[] = {norm.is_rms ? 0 : (float)means[i].first, (float)means[i].second};
        int64_t c = 0;
        for (; c + LANES <= columns; c += LANES)
            store_dx(dx, &row, rounded, c, LANES);
        if (c < columns)
            store_dx(dx, &row, rounded, c, columns - c);
    }
}

void layer_norm_group_gradient(TypedPointer dx, const LayerNormSums *sums, const LayerNorm *norm,
                               TypedPointer dy, Range group)
{
    if (norm->x.bf16 && dy.bf16)
        differentiate_group(dx, *sums, *norm, (TypedPointer){dy.data, true}, group, true);
    else if (!norm->x.bf16 && !dy.bf16)
        differentiate_group(dx, *sums, *norm, (TypedPointer){dy.data, false}, group, false);
    else
        differentiate_group(dx, *sums, *norm, dy, group, norm->x.bf16);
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
    while (rows.count > 0)
        layer_norm_group(y, &norm, call->in[2].data, layer_norm_next_group(&rows, norm.columns));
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
    while (rows.count > 0) {
        const Range group = layer_norm_next_group(&rows, norm.columns);
        layer_norm_group_gradient(typed_from(dx, group.first * norm.columns),
                                  &(LayerNormSums){sums[0], sums[1]}, &norm, dy, group);
    }
}

void CPU_KERNEL(layer_norm_gradient)(const Call *call, CpuLaunch *launch)
{
    sum_columns(launch,
                &(ColumnLoop){call, differentiate_rows, .totals = {&call->out[1], &call->out[2]}});
}
