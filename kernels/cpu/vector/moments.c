/* Means and variances in one pass. A few rows at a time are summed as floats, less the first of
 * them, so a large mean cancels before anything is squared. Doubles carry the rest. */
#include "kernels/cpu/vector/norm.h"

enum { ROWS_PER_SUM = 32 };

/* Adds to the sums of x - origin and of its square, which `sums` holds until the last row. The
 * next rows are fetched in their own order, from `ahead` on. */
INLINE void add_rows(Spread *sums, Flow x, Vector origin, int64_t ahead, int64_t rows,
                     int64_t channels, int64_t left)
{
    Vector first = flow_load(x, 0, left);
    Vector values = {0};
    Vector squares = {0};
    for (int64_t row = 0; row < rows; row++) {
        flow_prefetch(x, ahead + row * LANES);
        Vector value = flow_load(x, row * channels, left) - first;
        values += value;
        squares = vector_multiply_add(value, value, squares);
    }
    for (int i = 0; i < LANES; i++) {
        double shift = (double)first[i] - origin[i];
        double shifted = values[i] + (double)rows * shift;
        sums->mean.lane[i] += shifted;
        sums->squares.lane[i] += squares[i] + shift * (values[i] + shifted);
    }
}

INLINE void add_all_rows(Spread *sums, Flow x, int64_t rows, int64_t channels)
{
    for (int64_t first = 0; first < rows; first += ROWS_PER_SUM)
        for (int64_t c = 0; c < channels; c += LANES)
            add_rows(&sums[c / LANES], flow_from(x, first * channels + c),
                     flow_load(x, c, channels - c), ROWS_PER_SUM * (channels + c) - c,
                     smaller(ROWS_PER_SUM, rows - first), channels, channels - c);
}

void measure_channels(Spread *spreads, Flow x, int64_t rows, int64_t channels)
{
    memset(spreads, 0, divide_up(channels, LANES) * sizeof(Spread));
    if (x.bf16)
        add_all_rows(spreads, (Flow){x.data, true}, rows, channels);
    else
        add_all_rows(spreads, (Flow){x.data, false}, rows, channels);
    for (int64_t c = 0; c < channels; c += LANES) {
        Spread *spread = &spreads[c / LANES];
        Vector origin = flow_load(x, c, channels - c);
        for (int i = 0; i < LANES; i++) {
            double offset = spread->mean.lane[i] / (double)rows;
            spread->squares.lane[i] -= offset * spread->mean.lane[i];
            spread->mean.lane[i] = origin[i] + offset;
        }
    }
}

/* One group's spreads, then the sums of the statistics. */
static int64_t moments_scratch_bytes(const Call *call)
{
    int64_t channels = shape_columns(call->in[0].shape);
    return divide_up(channels, LANES) * (int64_t)sizeof(Spread) +
           2 * channels * (int64_t)sizeof(double);
}

static void run_moments(const Call *call, void *scratch)
{
    float *moments = call->out[0].data;
    float *statistics = call->out[1].data;
    int64_t groups = call->out[0].shape.dims[0];
    int64_t rows = shape_rows(call->in[0].shape) / groups;
    int64_t channels = shape_columns(call->in[0].shape);
    Spread *spreads = scratch;
    double *sums = memset(spreads + divide_up(channels, LANES), 0, 2 * channels * sizeof(double));
    for (int64_t g = 0; g < groups; g++, moments += 2 * channels) {
        measure_channels(spreads, flow_from(flow_of(&call->in[0]), g * rows * channels), rows,
                         channels);
        for (int64_t c = 0; c < channels; c++) {
            double mean = spreads[c / LANES].mean.lane[c % LANES];
            double squares = spreads[c / LANES].squares.lane[c % LANES];
            moments[c] = (float)mean;
            moments[channels + c] = (float)(squares / (double)rows);
            sums[c] += mean;
            sums[channels + c] += squares / (double)(rows - 1);
        }
    }
    for (int64_t i = 0; i < 2 * channels; i++)
        statistics[i] = (float)sums[i];
}

CPU_KERNEL(moments) = {.run = run_moments, .scratch_bytes = moments_scratch_bytes};
