/* Means and variances in one pass. A few rows at a time are summed as floats, less the first of
 * them, so a large mean cancels before anything is squared. Doubles carry the rest. */
#include "kernels/cpu/vector/vector.h"

enum { ROWS_PER_SUM = 32 };

/* For one vector of channels. */
typedef struct Sums {
    Totals values; /* less the group's first row, as are the squares */
    Totals squares;
    Totals means; /* over the groups */
    Totals variances;
} Sums;

static int64_t moments_scratch_bytes(const Call *call)
{
    return divide_up(shape_columns(call->in[0].shape), LANES) * (int64_t)sizeof(Sums);
}

INLINE void add_rows(Sums *sums, const float *x, Vector origin, int64_t rows, int64_t channels,
                     int64_t left)
{
    Vector first = vector_load(x, left);
    Vector values = {0};
    Vector squares = {0};
    for (int64_t row = 0; row < rows; row++) {
        prefetch_ahead(x + row * channels, ROWS_PER_SUM * channels);
        Vector value = vector_load(x + row * channels, left) - first;
        values += value;
        squares = vector_multiply_add(value, value, squares);
    }
    for (int i = 0; i < LANES; i++) {
        double shift = (double)first[i] - origin[i];
        double shifted = values[i] + (double)rows * shift;
        sums->values.lane[i] += shifted;
        sums->squares.lane[i] += squares[i] + shift * (values[i] + shifted);
    }
}

static void measure_group(float *moments, Sums *all, const float *x, int64_t rows, int64_t channels)
{
    for (int64_t first = 0; first < rows; first += ROWS_PER_SUM)
        for (int64_t c = 0; c < channels; c += LANES)
            add_rows(&all[c / LANES], x + first * channels + c, vector_load(x + c, channels - c),
                     smaller(ROWS_PER_SUM, rows - first), channels, channels - c);
    for (int64_t c = 0; c < channels; c++) {
        Sums *sums = &all[c / LANES];
        int64_t i = c % LANES;
        double offset = sums->values.lane[i] / (double)rows;
        double deviations = sums->squares.lane[i] - offset * sums->values.lane[i];
        moments[c] = (float)(x[c] + offset);
        moments[channels + c] = (float)(deviations / (double)rows);
        sums->means.lane[i] += x[c] + offset;
        sums->variances.lane[i] += deviations / (double)(rows - 1);
        sums->values.lane[i] = sums->squares.lane[i] = 0;
    }
}

static void run_moments(const Call *call, void *scratch)
{
    const float *x = call->in[0].data;
    float *moments = call->out[0].data;
    float *statistics = call->out[1].data;
    int64_t groups = call->out[0].shape.dims[0];
    int64_t rows = shape_rows(call->in[0].shape) / groups;
    int64_t channels = shape_columns(call->in[0].shape);
    Sums *sums = memset(scratch, 0, moments_scratch_bytes(call));
    for (int64_t g = 0; g < groups; g++)
        measure_group(moments + g * 2 * channels, sums, x + g * rows * channels, rows, channels);
    for (int64_t c = 0; c < channels; c += LANES) {
        vector_store(statistics + c, totals_round(&sums[c / LANES].means), channels - c);
        vector_store(statistics + channels + c, totals_round(&sums[c / LANES].variances),
                     channels - c);
    }
}

CPU_KERNEL(moments) = {.run = run_moments, .scratch_bytes = moments_scratch_bytes};
