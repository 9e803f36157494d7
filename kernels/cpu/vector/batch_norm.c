/* BatchNorm with its residual, activation and pooling: one pass forward, and two backward.
 *
 * A pass goes line by line. A line is a row of pooling windows, or without pooling a few rows of x,
 * each a window of one cell. Within a line it takes one vector of channels at a time, whose
 * constants and sums stay in registers. */
#include "kernels/cpu/vector/activation.h"

/* A line without pooling has this many rows, or fewer where they would crowd the first cache. */
enum { MAX_LINE_ROWS = 32, MIN_LINE_ROWS = 4, LINE_FLOATS = 4096 };

typedef enum Pass { PASS_FORWARD, PASS_SUMS, PASS_GRADIENT } Pass;

/* For one vector of channels. With d = x - mean:
 *     z = d * scale + bias;   dx = dz * scale + d * slope + offset. */
typedef struct Channels {
    Vector mean, inverse_deviation, scale, bias, slope, offset;
    Totals dz, dz_d;     /* sums over the group */
    Totals dgain, dbias; /* sums over all groups */
} Channels;

typedef struct Norm {
    const float *x, *moments, *gain, *bias, *residual;
    float *y; /* or dy */
    uint8_t *choice;
    float *dx, *dz;
    BatchNormParameters parameters;
    int64_t groups, rows; /* of x in a group */
    int64_t height, width, channels;
    Channels *state;
} Norm;

/* Where a line starts in x and in y, in elements. */
typedef struct Line {
    int64_t x, y, windows;
} Line;

/* `in` is x, moments, gain, bias and residual, which both calls have in that order. */
static Norm norm_of(const Call *call, const Tensor *in, void *scratch)
{
    int64_t groups = in[1].shape.dims[0];
    return (Norm){
        .x = in[0].data,
        .moments = in[1].data,
        .gain = in[2].data,
        .bias = in[3].data,
        .residual = in[4].data,
        .parameters = *(const BatchNormParameters *)call->parameters,
        .groups = groups,
        .rows = shape_rows(in[0].shape) / groups,
        .height = in[0].shape.dims[1],
        .width = in[0].shape.dims[2],
        .channels = shape_columns(in[0].shape),
        .state = scratch,
    };
}

static int64_t norm_scratch_bytes(const Call *call)
{
    return divide_up(shape_columns(call->in[0].shape), LANES) * (int64_t)sizeof(Channels);
}

static void start_group(const Norm *norm, int64_t group)
{
    const float *mean = norm->moments + group * 2 * norm->channels;
    const float *variance = mean + norm->channels;
    for (int64_t c = 0; c < norm->channels; c += LANES) {
        Channels *state = &norm->state[c / LANES];
        int64_t left = norm->channels - c;
        Vector deviation = vector_sqrt(vector_load(variance + c, left) + norm->parameters.epsilon);
        state->mean = vector_load(mean + c, left);
        state->inverse_deviation = 1 / deviation;
        state->scale = vector_load(norm->gain + c, left) / deviation;
        state->bias = vector_load(norm->bias + c, left);
        state->dz = state->dz_d = (Totals){0};
    }
}

static void finish_sums(const Norm *norm)
{
    for (int64_t c = 0; c < norm->channels; c++) {
        Channels *state = &norm->state[c / LANES];
        int64_t i = c % LANES;
        double inverse = state->inverse_deviation[i];
        double share = -state->scale[i] / (double)norm->rows;
        state->slope[i] = (float)(share * state->dz_d.lane[i] * inverse * inverse);
        state->offset[i] = (float)(share * state->dz.lane[i]);
        state->dgain.lane[i] += state->dz_d.lane[i] * inverse;
        state->dbias.lane[i] += state->dz.lane[i];
    }
}

INLINE int64_t cell_offset(const Norm *norm, int pool, int cell)
{
    return (cell / pool * norm->width + cell % pool) * norm->channels;
}

/* f(z), from d = x - mean. */
INLINE Vector activated(const Norm *norm, const Channels *state, Vector d, int64_t at, int pool,
                        int64_t left)
{
    Vector z = vector_fma(d, state->scale, state->bias);
    if (pool == 1 && norm->residual)
        z += vector_load(norm->residual + at, left);
    return activate(norm->parameters.activation, z);
}

INLINE void forward_window(const Norm *norm, const Channels *state, int64_t x, int64_t y, int pool,
                           int64_t left)
{
    Maximum best = {0};
#pragma GCC unroll 4
    for (int cell = 0; cell < pool * pool; cell++) {
        int64_t at = x + cell_offset(norm, pool, cell);
        Vector value =
            activated(norm, state, vector_load(norm->x + at, left) - state->mean, at, pool, left);
        best = cell ? maximum_with(best, value, cell) : (Maximum){.value = value};
    }
    vector_store(norm->y + y, best.value, left);
    if (pool > 1 && norm->choice)
        bytes_store(norm->choice + y, best.cell, left);
}

/* The gradient of z at the one cell of a window that has any. */
typedef struct Winner {
    Integers cell;
    Vector d, dz;
} Winner;

INLINE Winner find_winner(const Norm *norm, const Channels *state, int64_t x, int64_t y, int pool,
                          int64_t left)
{
    Integers chosen = pool > 1 ? bytes_load(norm->choice + y, left) : integers_of(0);
    Vector value = vector_load(norm->x + x, left);
#pragma GCC unroll 4
    for (int cell = 1; cell < pool * pool; cell++)
        value = vector_select(
            chosen == cell, vector_load(norm->x + x + cell_offset(norm, pool, cell), left), value);
    Vector d = value - state->mean;
    Vector dz = activation_gradient(norm->parameters.activation, vector_load(norm->y + y, left),
                                    activated(norm, state, d, x, pool, left));
    return (Winner){chosen, d, dz};
}

INLINE void store_dx(const Norm *norm, const Channels *state, Vector scaled_dz, int64_t at,
                     int64_t left)
{
    Vector d = vector_load(norm->x + at, left) - state->mean;
    vector_store(norm->dx + at, vector_multiply_add(d, state->slope, state->offset) + scaled_dz,
                 left);
}

INLINE void gradient_window(const Norm *norm, const Channels *state, int64_t x, int64_t y, int pool,
                            int64_t left)
{
    Winner winner = find_winner(norm, state, x, y, pool, left);
    Vector scaled = winner.dz * state->scale;
#pragma GCC unroll 4
    for (int cell = 0; cell < pool * pool; cell++)
        store_dx(norm, state, vector_where(winner.cell == cell, scaled),
                 x + cell_offset(norm, pool, cell), left);
    if (pool == 1 && norm->dz)
        vector_store(norm->dz + x, winner.dz, left);
}

/* The same window of the next line: the processor does not foresee this order. */
INLINE void prefetch_window(const Norm *norm, int64_t x, int64_t y, int64_t windows, int pool)
{
    int64_t y_line = windows * norm->channels;
    int64_t x_line = pool > 1 ? pool * norm->width * norm->channels : y_line;
#pragma GCC unroll 4
    for (int cell = 0; cell < pool * pool; cell++)
        prefetch_ahead(norm->x + x + cell_offset(norm, pool, cell), x_line);
    prefetch_ahead(norm->y + y, y_line);
}

INLINE void pass_channels(const Norm *norm, Pass pass, Line line, int64_t c, int pool, int64_t left)
{
    Channels *kept = &norm->state[c / LANES];
    const Channels state = {.mean = kept->mean,
                            .scale = kept->scale,
                            .bias = kept->bias,
                            .slope = kept->slope,
                            .offset = kept->offset};
    Vector dz = {0};
    Vector dz_d = {0};
    for (int64_t i = 0; i < line.windows; i++) {
        int64_t x = line.x + i * pool * norm->channels + c;
        int64_t y = line.y + i * norm->channels + c;
        prefetch_window(norm, x, y, line.windows, pool);
        if (pass == PASS_FORWARD) {
            forward_window(norm, &state, x, y, pool, left);
        } else if (pass == PASS_GRADIENT) {
            gradient_window(norm, &state, x, y, pool, left);
        } else {
            Winner winner = find_winner(norm, &state, x, y, pool, left);
            dz += winner.dz;
            dz_d = vector_multiply_add(winner.dz, winner.d, dz_d);
        }
    }
    if (pass == PASS_SUMS) {
        totals_add(&kept->dz, dz);
        totals_add(&kept->dz_d, dz_d);
    }
}

INLINE void pass_line(const Norm *norm, Pass pass, Line line, int pool)
{
    int64_t c = 0;
    for (; c + LANES <= norm->channels; c += LANES)
        pass_channels(norm, pass, line, c, pool, LANES);
    if (c < norm->channels)
        pass_channels(norm, pass, line, c, pool, norm->channels - c);
}

INLINE void pass_rows(const Norm *norm, Pass pass, int64_t group)
{
    int64_t step = larger(MIN_LINE_ROWS, smaller(MAX_LINE_ROWS, LINE_FLOATS / norm->channels));
    for (int64_t row = 0; row < norm->rows; row += step) {
        int64_t at = (group * norm->rows + row) * norm->channels;
        pass_line(norm, pass, (Line){at, at, smaller(step, norm->rows - row)}, 1);
    }
}

INLINE void pass_images(const Norm *norm, Pass pass, int64_t group, int pool)
{
    int64_t samples = norm->rows / (norm->height * norm->width);
    int64_t lines = norm->height / pool;
    int64_t windows = norm->width / pool;
    for (int64_t n = group * samples; n < (group + 1) * samples; n++)
        for (int64_t p = 0; p < lines; p++)
            pass_line(norm, pass,
                      (Line){(n * norm->height + p * pool) * norm->width * norm->channels,
                             (n * lines + p) * windows * norm->channels, windows},
                      pool);
}

INLINE void pass_group(const Norm *shared, Pass pass, int64_t group)
{
    const Norm norm = *shared; /* a copy, which the compiler knows that no store changes */
    if (norm.parameters.pool == 1)
        pass_rows(&norm, pass, group);
    else if (norm.parameters.pool == 2)
        pass_images(&norm, pass, group, 2);
    else
        pass_images(&norm, pass, group, norm.parameters.pool);
}

/* Pixels past the last whole window reach y only through the moments. */
static void margin_gradient(const Norm *norm, int64_t group)
{
    int64_t pool = norm->parameters.pool;
    int64_t lines = norm->rows / norm->width;
    for (int64_t line = group * lines; line < (group + 1) * lines; line++) {
        bool pooled = line % norm->height < norm->height / pool * pool;
        for (int64_t column = pooled ? norm->width / pool * pool : 0; column < norm->width;
             column++)
            for (int64_t c = 0; c < norm->channels; c += LANES)
                store_dx(norm, &norm->state[c / LANES], vector_of(0),
                         (line * norm->width + column) * norm->channels + c, norm->channels - c);
    }
}

static void run_batch_norm(const Call *call, void *scratch)
{
    Norm norm = norm_of(call, &call->in[0], scratch);
    norm.y = call->out[0].data;
    norm.choice = call->out[1].data;
    for (int64_t group = 0; group < norm.groups; group++) {
        start_group(&norm, group);
        pass_group(&norm, PASS_FORWARD, group);
    }
}

static void run_batch_norm_gradient(const Call *call, void *scratch)
{
    Norm norm = norm_of(call, &call->in[1], memset(scratch, 0, norm_scratch_bytes(call)));
    norm.y = call->in[0].data;
    norm.choice = call->in[6].data;
    norm.dx = call->out[0].data;
    norm.dz = call->out[3].data;
    for (int64_t group = 0; group < norm.groups; group++) {
        start_group(&norm, group);
        pass_group(&norm, PASS_SUMS, group);
        finish_sums(&norm);
        pass_group(&norm, PASS_GRADIENT, group);
        if (norm.parameters.pool > 1)
            margin_gradient(&norm, group);
    }
    float *dgain = call->out[1].data;
    float *dbias = call->out[2].data;
    for (int64_t c = 0; c < norm.channels; c += LANES) {
        vector_store(dgain + c, totals_round(&norm.state[c / LANES].dgain), norm.channels - c);
        vector_store(dbias + c, totals_round(&norm.state[c / LANES].dbias), norm.channels - c);
    }
}

CPU_KERNEL(batch_norm) = {.run = run_batch_norm, .scratch_bytes = norm_scratch_bytes};
CPU_KERNEL(batch_norm_gradient) = {.run = run_batch_norm_gradient,
                                   .scratch_bytes = norm_scratch_bytes};
