/* LayerNorm, a row at a time: the first pass over a row brings it into cache for the others. */
#include "kernels/cpu/vector/flow.h"

/* So many terms are summed as floats before their sum joins a total in doubles. */
enum { TERMS_PER_SUM = 32 };

/* The means over a row of d = x - origin and of its square. */
typedef struct Powers {
    double first, second;
} Powers;

static Powers measure_row(Flow x, float origin, int64_t columns)
{
    Totals values = {0};
    Totals squares = {0};
    for (int64_t first = 0; first < columns; first += TERMS_PER_SUM * LANES) {
        Vector sum = {0};
        Vector square = {0};
        for (int64_t c = first; c < smaller(first + TERMS_PER_SUM * LANES, columns); c += LANES) {
            Vector d = vector_first(flow_load(x, c, columns - c) - origin, columns - c);
            sum += d;
            square = vector_multiply_add(d, d, square);
        }
        totals_add(&values, sum);
        totals_add(&squares, square);
    }
    return (Powers){totals_sum(&values) / (double)columns, totals_sum(&squares) / (double)columns};
}

static float inverse_deviation(const Call *call, float variance)
{
    return 1 / sqrtf(variance + ((const LayerNormParameters *)call->parameters)->epsilon);
}

static void run_layer_norm(const Call *call, void *scratch)
{
    (void)scratch;
    const float *gain = call->in[1].data;
    const float *bias = call->in[2].data;
    float *moments = call->out[1].data;
    int64_t rows = shape_rows(call->in[0].shape);
    int64_t columns = shape_columns(call->in[0].shape);
    for (int64_t row = 0; row < rows; row++) {
        Flow x = flow_from(flow_of(&call->in[0]), row * columns);
        Flow y = flow_from(flow_of(&call->out[0]), row * columns);
        /* A rough mean cancels before anything is squared. */
        float rough = (float)measure_row(x, 0, columns).first;
        Powers powers = measure_row(x, rough, columns);
        float mean = moments[2 * row] = (float)(rough + powers.first);
        moments[2 * row + 1] = (float)(powers.second - powers.first * powers.first);
        float inverse = inverse_deviation(call, moments[2 * row + 1]);
        for (int64_t c = 0; c < columns; c += LANES) {
            int64_t left = columns - c;
            Vector unit = (flow_load(x, c, left) - mean) * inverse;
            flow_store(
                y, c,
                vector_multiply_add(unit, vector_load(gain + c, left), vector_load(bias + c, left)),
                left);
        }
    }
}

/* For one vector of columns: sums over the last few rows, and over all before them. */
typedef struct Columns {
    Vector recent_dgain, recent_dbias;
    Totals dgain, dbias;
} Columns;

static int64_t layer_norm_gradient_scratch_bytes(const Call *call)
{
    return divide_up(shape_columns(call->in[0].shape), LANES) * (int64_t)sizeof(Columns);
}

/* With u the normalized x and g = dy * gain: dx = (g - mean(g) - u * mean(g * u)) / deviation. */
static void row_gradient(Columns *sums, const Call *call, int64_t row, int64_t columns)
{
    Flow dy = flow_from(flow_of(&call->in[0]), row * columns);
    Flow x = flow_from(flow_of(&call->in[1]), row * columns);
    Flow dx = flow_from(flow_of(&call->out[0]), row * columns);
    const float *moments = (const float *)call->in[2].data + 2 * row;
    const float *gain = call->in[3].data;
    float mean = moments[0];
    float inverse = inverse_deviation(call, moments[1]);
    Totals g_total = {0};
    Totals gu_total = {0};
    for (int64_t first = 0; first < columns; first += TERMS_PER_SUM * LANES) {
        Vector g_sum = {0};
        Vector gu_sum = {0};
        for (int64_t c = first; c < smaller(first + TERMS_PER_SUM * LANES, columns); c += LANES) {
            int64_t left = columns - c;
            Vector gradient = flow_load(dy, c, left);
            Vector unit = vector_first((flow_load(x, c, left) - mean) * inverse, left);
            Vector g = gradient * vector_load(gain + c, left);
            g_sum += g;
            gu_sum = vector_multiply_add(g, unit, gu_sum);
            sums[c / LANES].recent_dgain += gradient * unit;
            sums[c / LANES].recent_dbias += gradient;
        }
        totals_add(&g_total, g_sum);
        totals_add(&gu_total, gu_sum);
    }
    float g_mean = (float)(totals_sum(&g_total) / (double)columns);
    float gu_mean = (float)(totals_sum(&gu_total) / (double)columns);
    for (int64_t c = 0; c < columns; c += LANES) {
        int64_t left = columns - c;
        Vector g = flow_load(dy, c, left) * vector_load(gain + c, left);
        Vector unit = (flow_load(x, c, left) - mean) * inverse;
        flow_store(dx, c, (g - g_mean - unit * gu_mean) * inverse, left);
    }
}

static void run_layer_norm_gradient(const Call *call, void *scratch)
{
    float *dgain = call->out[1].data;
    float *dbias = call->out[2].data;
    int64_t rows = shape_rows(call->in[0].shape);
    int64_t columns = shape_columns(call->in[0].shape);
    Columns *all = memset(scratch, 0, layer_norm_gradient_scratch_bytes(call));
    for (int64_t first = 0; first < rows; first += TERMS_PER_SUM) {
        for (int64_t row = first; row < smaller(first + TERMS_PER_SUM, rows); row++)
            row_gradient(all, call, row, columns);
        for (Columns *sums = all; sums < all + divide_up(columns, LANES); sums++) {
            totals_add(&sums->dgain, sums->recent_dgain);
            totals_add(&sums->dbias, sums->recent_dbias);
            sums->recent_dgain = sums->recent_dbias = vector_of(0);
        }
    }
    for (int64_t c = 0; c < columns; c += LANES) {
        vector_store(dgain + c, totals_round(&all[c / LANES].dgain), columns - c);
        vector_store(dbias + c, totals_round(&all[c / LANES].dbias), columns - c);
    }
}

CPU_KERNEL(layer_norm) = {.run = run_layer_norm};
CPU_KERNEL(layer_norm_gradient) = {.run = run_layer_norm_gradient,
                                   .scratch_bytes = layer_norm_gradient_scratch_bytes};
