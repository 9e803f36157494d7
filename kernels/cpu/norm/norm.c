/* A norm with its residual, activation and pooling: one pass forward, and two backward.
 *
 * A pass goes line by line. A line is a row of pooling windows, or without pooling a few rows of x,
 * each a window of one cell. Within a line it takes one vector of channels at a time, whose
 * constants and sums stay in registers. */
#include "kernels/cpu/norm/norm.h"

#include "kernels/cpu/ops/gate.h"

/* A line without pooling has this many rows, or fewer where they would crowd L1. */
enum { MAX_LINE_ROWS = 32, MIN_LINE_ROWS = 4, MAX_LINE_FLOATS = 4096 };

/* Where a line starts in x and in y, in elements. */
typedef struct NormLine {
    int64_t x, y, windows;
} NormLine;

INLINE Vector load(const Norm *norm, void *tensor, int64_t at, int64_t left)
{
    return typed_load((TypedPointer){tensor, norm->bf16}, at, left);
}

INLINE void store(const Norm *norm, void *tensor, int64_t at, Vector value, int64_t left)
{
    typed_store((TypedPointer){tensor, norm->bf16}, at, value, left);
}

INLINE int64_t cell_offset(const Norm *norm, int pool, int cell)
{
    return (cell / pool * norm->width + cell % pool) * norm->channels;
}

/* z, from d = x - mean. */
INLINE Vector pre_activation(const Norm *norm, const NormChannels *state, Vector d, int64_t at,
                             int pool, int64_t left)
{
    Vector z = vector_fma(d, state->scale, state->bias);
    if (pool == 1 && norm->residual)
        z += load(norm, norm->residual, at, left);
    return z;
}

INLINE void forward_window(const Norm *norm, const NormChannels *state, int64_t x, int64_t y,
                           int pool, int64_t left)
{
    Maximum best = {0};
#pragma GCC unroll 4
    for (int cell = 0; cell < pool * pool; cell++) {
        int64_t at = x + cell_offset(norm, pool, cell);
        Vector d = load(norm, norm->x, at, left) - state->mean;
        Vector z = pre_activation(norm, state, d, at, pool, left);
        Vector value = norm->inlines_silu ? silu(z, false) : activate(norm->act, z);
        best = cell ? maximum_with(best, value, cell) : (Maximum){.value = value};
    }
    store(norm, norm->y, y, best.value, left);
    if (pool > 1 && norm->argmax)
        bytes_store(norm->argmax + y, best.cell, left);
}

/* The gradient of z at the one cell of a window that has any. */
typedef struct PoolArgmax {
    Integers cell;
    Vector d, dz;
} PoolArgmax;

INLINE PoolArgmax find_argmax(const Norm *norm, const NormChannels *state, int64_t x, int64_t y,
                              int pool, int64_t left)
{
    Integers chosen = pool > 1 ? bytes_load(norm->argmax + y, left) : integers_of(0);
    Vector value = load(norm, norm->x, x, left);
#pragma GCC unroll 4
    for (int cell = 1; cell < pool * pool; cell++)
        value = vector_select(chosen == cell,
                              load(norm, norm->x, x + cell_offset(norm, pool, cell), left), value);
    Vector d = value - state->mean;
    Vector z = pre_activation(norm, state, d, x, pool, left);
    Vector dy = load(norm, norm->y, y, left);
    Vector dz = norm->inlines_silu ? dy * silu(z, true) : activation_gradient(norm->act, dy, z);
    return (PoolArgmax){chosen, d, dz};
}

INLINE void store_dx(const Norm *norm, const NormChannels *state, Vector scaled_dz, int64_t at,
                     int64_t left)
{
    Vector d = load(norm, norm->x, at, left) - state->mean;
    store(norm, norm->dx, at, vector_multiply_add(d, state->d_factor, state->offset) + scaled_dz,
          left);
}

INLINE void gradient_window(const Norm *norm, const NormChannels *state, int64_t x, int64_t y,
                            int pool, int64_t left)
{
    PoolArgmax best = find_argmax(norm, state, x, y, pool, left);
    Vector scaled = best.dz * state->scale;
#pragma GCC unroll 4
    for (int cell = 0; cell < pool * pool; cell++)
        store_dx(norm, state, vector_where(best.cell == cell, scaled),
                 x + cell_offset(norm, pool, cell), left);
}

/* The hardware prefetcher cannot follow our order, so the next line is prefetched in memory order:
 * `done` elements of y into it. */
INLINE void prefetch_next(const Norm *norm, NormPass pass, NormLine line, int64_t done, int pool)
{
    int64_t y_line = line.windows * norm->channels;
    int64_t x =
        line.x + (pool > 1 ? pool * norm->width * norm->channels : y_line) + done * pool * pool;
#pragma GCC unroll 4
    for (int cell = 0; cell < pool * pool; cell++)
        typed_prefetch((TypedPointer){norm->x, norm->bf16}, x + cell * LANES);
    typed_prefetch((TypedPointer){norm->y, norm->bf16}, line.y + y_line + done);
    if (pool == 1 && pass == PASS_GRADIENT)
        typed_prefetch((TypedPointer){norm->dx, norm->bf16}, x);
    if (pool == 1 && norm->residual)
        typed_prefetch((TypedPointer){norm->residual, norm->bf16}, x);
    if (pool == 1 && pass == PASS_SUMS && norm->dz)
        typed_prefetch((TypedPointer){norm->dz, norm->bf16}, x);
}

INLINE void pass_channels(const Norm *norm, NormPass pass, NormLine line, int64_t c, int pool,
                          int64_t left)
{
    const NormChannels *kept = &norm->state[c / LANES];
    const NormChannels state = {.mean = kept->mean,
                                .scale = kept->scale,
                                .bias = kept->bias,
                                .d_factor = kept->d_factor,
                                .offset = kept->offset};
    Vector dz = {0};
    Vector dz_d = {0};
    for (int64_t i = 0; i < line.windows; i++) {
        int64_t x = line.x + i * pool * norm->channels + c;
        int64_t y = line.y + i * norm->channels + c;
        prefetch_next(norm, pass, line, c * line.windows + i * LANES, pool);
        if (pass == PASS_FORWARD) {
            forward_window(norm, &state, x, y, pool, left);
        } else if (pass == PASS_GRADIENT) {
            gradient_window(norm, &state, x, y, pool, left);
        } else {
            PoolArgmax best = find_argmax(norm, &state, x, y, pool, left);
            if (pool == 1 && norm->dz)
                store(norm, norm->dz, x, best.dz, left);
            dz += best.dz;
            dz_d = vector_multiply_add(best.dz, best.d, dz_d);
        }
    }
    if (pass == PASS_SUMS) {
        totals_add(&norm->sums[c / LANES].first, dz);
        totals_add(&norm->sums[c / LANES].second, dz_d);
    }
}

/* Any type, activation and pool, and part of a vector. */
static void pass_any(const Norm *shared, NormPass pass, NormLine line, int64_t c)
{
    Norm norm = *shared; /* a copy, which the compiler knows that no store changes */
    norm.inlines_silu = false;
    if (norm.pool == 1)
        pass_channels(&norm, pass, line, c, 1, norm.channels - c);
    else
        pass_channels(&norm, pass, line, c, norm.pool, norm.channels - c);
}

/* The common cases get loops of their own. Returns how many channels it did. */
INLINE int64_t pass_common(const Norm *shared, NormPass pass, NormLine line, bool bf16)
{
    Norm norm = *shared;
    norm.bf16 = bf16;
    norm.act.gated = ACTIVATION_NONE;
    norm.inlines_silu = false;
    int64_t c = 0;
    if (norm.pool == 1)
        for (; c + LANES <= norm.channels; c += LANES)
            pass_channels(&norm, pass, line, c, 1, LANES);
    else if (norm.pool == 2)
        for (; c + LANES <= norm.channels; c += LANES)
            pass_channels(&norm, pass, line, c, 2, LANES);
    return c;
}

/* EfficientNet's case. A call of gated_value would make the loop spill all that it holds. */
INLINE int64_t pass_silu(const Norm *shared, NormPass pass, NormLine line)
{
    Norm norm = *shared;
    norm.inlines_silu = true;
    int64_t c = 0;
    for (; c + LANES <= norm.channels; c += LANES)
        pass_channels(&norm, pass, line, c, 1, LANES);
    return c;
}

static int64_t line_windows(const Norm *norm)
{
    if (norm->pool > 1)
        return norm->width / norm->pool;
    return larger(MIN_LINE_ROWS, smaller(MAX_LINE_ROWS, MAX_LINE_FLOATS / norm->channels));
}

int64_t norm_lines(const Norm *norm)
{
    if (norm->pool > 1)
        return norm->rows / (norm->height * norm->width) * (norm->height / norm->pool);
    return divide_up(norm->rows, line_windows(norm));
}

/* Pixels past the last whole window reach y only through the moments. Those below go with an
 * image's last line. */
static void margin_gradient(const Norm *norm, NormLine line, bool is_last)
{
    int64_t pool = norm->pool;
    for (int64_t row = 0; row < pool + (is_last ? norm->height % pool : 0); row++)
        for (int64_t column = row < pool ? line.windows * pool : 0; column < norm->width; column++)
            for (int64_t c = 0; c < norm->channels; c += LANES)
                store_dx(norm, &norm->state[c / LANES], vector_of(0),
                         line.x + (row * norm->width + column) * norm->channels + c,
                         norm->channels - c);
}

/* Without pooling, a span counts as one image whose rows are the lines. */
INLINE void pass_lines(const Norm *norm, NormPass pass, int64_t span, Range lines)
{
    int64_t pool = norm->pool;
    int64_t pixels = pool > 1 ? norm->height * norm->width : norm->rows;
    int64_t windows = line_windows(norm);
    int64_t pooled = pool > 1 ? norm->height / pool * windows : pixels;
    int64_t line_pixels = pool > 1 ? pool * norm->width : windows;
    int64_t per_image = divide_up(pooled, windows);
    int64_t n = span * (norm->rows / pixels) + lines.first / per_image;
    int64_t i = lines.first % per_image;
    for (int64_t left = lines.count; left > 0; left--) {
        NormLine line = {(n * pixels + i * line_pixels) * norm->channels,
                         (n * pooled + i * windows) * norm->channels,
                         smaller(windows, pooled - i * windows)};
        int64_t c = 0;
        if (!norm->act.gated)
            c = norm->bf16 ? pass_common(norm, pass, line, true)
                           : pass_common(norm, pass, line, false);
        else if (norm->act.gated == ACTIVATION_SILU && pool == 1)
            c = pass_silu(norm, pass, line);
        for (; c < norm->channels; c += LANES)
            pass_any(norm, pass, line, c);
        bool is_last = ++i == per_image;
        if (pass == PASS_GRADIENT && pool > 1)
            margin_gradient(norm, line, is_last);
        n += is_last;
        i = is_last ? 0 : i;
    }
}

void norm_start_span(const Norm *norm, const float *means, const float *variances)
{
    for (int64_t c = 0; c < norm->channels; c += LANES) {
        NormChannels *state = &norm->state[c / LANES];
        int64_t left = norm->channels - c;
        Vector std_dev = vector_sqrt(vector_load(variances + c, left) + norm->epsilon);
        state->mean = vector_load(means + c, left);
        state->inverse_std = 1 / std_dev;
        state->scale = vector_load(norm->weight + c, left) / std_dev;
        state->bias = vector_load(norm->bias + c, left);
    }
}

void norm_forward(const Norm *norm, int64_t span, Range lines)
{
    pass_lines(norm, PASS_FORWARD, span, lines);
}

void norm_sum(const Norm *norm, int64_t span, Range lines)
{
    pass_lines(norm, PASS_SUMS, span, lines);
    norm_end_sums(norm, (Range){0, norm->channels});
}

void norm_end_sums(const Norm *norm, Range channels)
{
    for (int64_t c = channels.first; c < channels.first + channels.count; c += LANES) {
        Vector inverse_std = norm->state[c / LANES].inverse_std;
#pragma omp simd
        for (int i = 0; i < LANES; i++)
            norm->sums[c / LANES].second.lane[i] *= LANE(inverse_std, i);
    }
}

void norm_set_dx_factors(const Norm *norm, const ChannelSums *sums, int64_t span)
{
    for (int64_t c = 0; c < norm->channels; c += LANES) {
        NormChannels *state = &norm->state[c / LANES];
        const ChannelTotals totals = channel_sums_total(sums, (Range){span, 1}, c);
#pragma omp simd
        for (int i = 0; i < LANES; i++) {
            double share = -LANE(state->scale, i) / (double)norm->rows;
            LANE(state->d_factor, i) =
                (float)(share * totals.second.lane[i] * LANE(state->inverse_std, i));
            LANE(state->offset, i) = (float)(share * totals.first.lane[i]);
        }
    }
}

void norm_backward(const Norm *norm, int64_t span, Range lines)
{
    pass_lines(norm, PASS_GRADIENT, span, lines);
}

typedef struct AffineGradients {
    float *dweight, *dbias;
    const ChannelSums *sums;
} AffineGradients;

static void store_sums(const void *context, Range vectors)
{
    const AffineGradients *to = context;
    const ChannelSums *sums = to->sums;
    for (int64_t c = vectors.first * LANES; c < (vectors.first + vectors.count) * LANES;
         c += LANES) {
        const ChannelTotals totals = channel_sums_total(sums, (Range){0, sums->spans}, c);
        if (to->dweight)
            vector_store(to->dweight + c, totals_round(&totals.second), sums->channels - c);
        if (to->dbias)
            vector_store(to->dbias + c, totals_round(&totals.first), sums->channels - c);
    }
}

void norm_store_sums(CpuLaunch *launch, float *dweight, float *dbias, const ChannelSums *sums)
{
    for_each_range(launch, divide_up(sums->channels, LANES), channel_sums_size(sums), store_sums,
                   &(AffineGradients){dweight, dbias, sums});
}
