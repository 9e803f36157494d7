#include "kernels/cpu/conv/expansion.h"

#include "kernels/cpu/gemm/pairs.h"

#include <assert.h>

/* The terms of S are summed as floats over one tile, and then as doubles. */
enum { TILE_PIXELS = 192, MIN_SLICE_PIXELS = 4 * TILE_PIXELS };

static Matrix scatter_of(const Expansion *expansion, int64_t span)
{
    const Matrix all = expansion->scatter;
    return (Matrix){matrix_at(all, span * (expansion->narrow + 1), 0), all.stride};
}

static float *mean_of(const Expansion *expansion, int64_t span)
{
    return matrix_at(scatter_of(expansion, span), expansion->narrow, 0);
}

static Matrix centred_new(const Expansion *expansion, Scratch *scratch, int64_t pixels)
{
    int64_t stride = round_up(expansion->narrow + 1, LINE_FLOATS);
    const Matrix centred = {SCRATCH_NEW(scratch, float, pixels *stride), stride};
    for (int64_t i = 0; scratch->base && i < pixels; i++)
        *matrix_at(centred, i, expansion->narrow) = 1;
    return centred;
}

static void centre(Matrix to, const Expansion *expansion, Range pixels, const float *origin)
{
    const int64_t channels = expansion->narrow;
    const TypedPointer x = typed_from(expansion->x, pixels.first * channels);
    for (int64_t c = 0; c < channels; c += LANES) {
        const int64_t left = channels - c;
        const Vector shift = vector_load(origin + c, left);
        for (int64_t i = 0; i < pixels.count; i++) {
            typed_prefetch(x, (pixels.count + i) * channels + c);
            vector_store(matrix_at(to, i, c), typed_load(x, i * channels + c, left) - shift, left);
        }
    }
}

static LeftOperand by_rows(Matrix matrix)
{
    return (LeftOperand){matrix.data, .row_stride = matrix.stride, .depth_stride = 1};
}

static LeftOperand by_columns(Matrix matrix)
{
    return (LeftOperand){matrix.data, .row_stride = 1, .depth_stride = matrix.stride};
}

/* S is first summed about a span's first pixel, since m is not known yet. Those sums use only the
 * `first` half of each ChannelTotals, and are laid out as `scatter` is. */
typedef struct ScatterSums {
    const Expansion *expansion;
    ChannelSums sums;
    double *exact; /* for each span S [C, C] and m, unrounded */
    float *statistics;
} ScatterSums;

static void sum_products(const void *context, Worker *worker)
{
    const ScatterSums *plan = context;
    const Expansion *expansion = plan->expansion;
    const int64_t slices = plan->sums.slices;
    const Matrix centred = centred_new(expansion, &worker->scratch, TILE_PIXELS);
    const Matrix products = {SCRATCH_NEW(&worker->scratch, float, plan->sums.channels),
                             expansion->scatter.stride};
    while (next_piece(worker)) {
        const int64_t span = worker->piece / slices;
        const Range slice = range_part(expansion->rows, slices, worker->piece % slices);
        ChannelTotals *totals =
            channel_sums_start(&plan->sums, worker->piece, (Range){0, plan->sums.channels});
        assert(products.data);
        memset(products.data, 0, plan->sums.channels * sizeof(float));
        for (int64_t done = 0; done < slice.count; done += TILE_PIXELS) {
            const Range tile = {span * expansion->rows + slice.first + done,
                                smaller(TILE_PIXELS, slice.count - done)};
            centre(centred, expansion, tile, mean_of(expansion, span));
            matrix_multiply(&(MicroGemm){products, by_columns(centred), centred,
                                         .rows = expansion->narrow + 1,
                                         .columns = expansion->narrow, .depth = tile.count});
            for (int64_t i = 0; i < plan->sums.channels; i += LANES)
                totals_add(&totals[i / LANES].first, vector_load(products.data + i, LANES));
        }
    }
}

static double *exact_of(const ScatterSums *plan, int64_t span)
{
    return plan->exact + span * plan->sums.channels;
}

/* Moves the origin to the mean. */
static void finish_scatter(const ScatterSums *plan, int64_t span)
{
    const int64_t channels = plan->expansion->narrow;
    const double rows = (double)plan->expansion->rows;
    const Matrix scatter = scatter_of(plan->expansion, span);
    double *exact = exact_of(plan, span);
    for (int64_t i = 0; i < plan->sums.channels; i += LANES) {
        const ChannelTotals totals = channel_sums_total(&plan->sums, (Range){span, 1}, i);
        memcpy(exact + i, &totals.first, sizeof totals.first);
    }
    double *sums = exact + channels * scatter.stride;
    for (int64_t i = 0; i < channels; i++) {
        for (int64_t j = 0; j < channels; j++) {
            exact[i * scatter.stride + j] -= sums[i] * sums[j] / rows;
            *matrix_at(scatter, i, j) = (float)exact[i * scatter.stride + j];
        }
    }
    float *mean = mean_of(plan->expansion, span);
    for (int64_t i = 0; i < channels; i++) {
        sums[i] = mean[i] + sums[i] / rows;
        mean[i] = (float)sums[i];
    }
}

static void measure_channels(const void *context, Range channels)
{
    const ScatterSums *plan = context;
    const Expansion *expansion = plan->expansion;
    const int64_t stride = expansion->scatter.stride;
    const double rows = (double)expansion->rows;
    for (int64_t k = channels.first; k < channels.first + channels.count; k++) {
        const float *w = matrix_at(expansion->weight, k, 0);
        double means = 0;
        double variances = 0;
        for (int64_t span = 0; span < expansion->spans; span++) {
            const double *exact = exact_of(plan, span);
            double deviations = 0;
            for (int64_t i = 0; i < expansion->narrow; i++) {
                double row = 0;
                for (int64_t j = 0; j < expansion->narrow; j++)
                    row += exact[i * stride + j] * w[j];
                deviations += w[i] * row;
                means += w[i] * exact[expansion->narrow * stride + i];
            }
            deviations = deviations < 0 ? 0 : deviations;
            variances += deviations / (rows - 1);
            float *moments = (float *)expansion->moments.data + span * 2 * expansion->wide;
            moments[k] = 0;
            moments[expansion->wide + k] = (float)(deviations / rows);
        }
        if (plan->statistics) {
            plan->statistics[k] = (float)means;
            plan->statistics[expansion->wide + k] = (float)variances;
        }
    }
}

void expansion_measure(CpuLaunch *launch, Expansion *expansion, TypedPointer weight,
                       float *statistics)
{
    const int64_t narrow = expansion->narrow;
    const int64_t wide = expansion->wide;
    const int64_t spans = expansion->spans;
    Scratch *shared = &launch->shared;
    expansion->weight = matrix_new(shared, wide, narrow);
    expansion->transposed = matrix_new(shared, narrow, wide);
    expansion->scatter = matrix_new(shared, spans * (narrow + 1), narrow);
    expansion->moments =
        (Tensor){SCRATCH_NEW(shared, float, spans * 2 * wide), SHAPE(TYPE_F32, spans, 2, wide)};
    ScatterSums plan = {expansion, .statistics = statistics};
    plan.sums = channel_sums_new(launch, spans, slices_for(expansion->rows, MIN_SLICE_PIXELS),
                                 (narrow + 1) * expansion->scatter.stride);
    plan.exact = SCRATCH_NEW(shared, double, spans *plan.sums.channels);
    if (!launch->sizing) {
        pack_nk(expansion->weight, (MatrixView){weight, narrow}, narrow, wide, false);
        pack_transposed(expansion->transposed, (MatrixView){weight, narrow}, narrow, wide, false);
        for (int64_t span = 0; span < spans; span++)
            typed_copy(typed_of_floats(mean_of(expansion, span)),
                       typed_from(expansion->x, span * expansion->rows * narrow), narrow);
    }
    for_each_piece(launch, spans * plan.sums.slices, sum_products, &plan);
    for (int64_t span = 0; !launch->sizing && span < spans; span++)
        finish_scatter(&plan, span);
    for_each_range(launch, wide, 4 * spans * narrow * narrow, measure_channels, &plan);
}

void expansion_take_scratch(Expansion *expansion, Scratch *scratch, int64_t pixels)
{
    expansion->centred = centred_new(expansion, scratch, pixels);
    expansion->e = SCRATCH_NEW(scratch, float, pixels * expansion->wide);
    expansion->de = SCRATCH_NEW(scratch, float, pixels * expansion->wide);
    expansion->sums = matrix_new(scratch, expansion->narrow, expansion->wide);
}

/* Bands overlap in the forward pass, and the rows that they share are moved, not computed again. */
void expansion_forward(Expansion *expansion, Range pixels)
{
    const Range held = expansion->held;
    const int64_t wide = expansion->wide;
    int64_t kept = 0;
    if (pixels.first >= held.first)
        kept = smaller(pixels.count, larger(0, held.first + held.count - pixels.first));
    if (kept > 0)
        memmove(expansion->e, expansion->e + (pixels.first - held.first) * wide,
                kept * wide * sizeof(float));
    expansion->held = pixels;
    const Range fresh = {pixels.first + kept, pixels.count - kept};
    if (fresh.count == 0)
        return;
    centre(expansion->centred, expansion, fresh, mean_of(expansion, fresh.first / expansion->rows));
    matrix_multiply(&(MicroGemm){{expansion->e + kept * wide, wide},
                                 by_rows(expansion->centred),
                                 expansion->transposed,
                                 .rows = fresh.count,
                                 .columns = wide,
                                 .depth = expansion->narrow});
}

static MatrixView pixels_view(const Expansion *expansion, TypedPointer tensor, int64_t first)
{
    return view_from((MatrixView){tensor, expansion->narrow}, first, 0);
}

void expansion_backward(Expansion *expansion)
{
    const Range pixels = expansion->held;
    const Matrix de = {expansion->de, expansion->wide};
    if (expansion->dx.data)
        matrix_multiply(&(MicroGemm){
            .a = by_rows(de),
            .b = expansion->weight,
            .rows = pixels.count,
            .columns = expansion->narrow,
            .depth = expansion->wide,
            .addend = pixels_view(expansion, expansion->addend, pixels.first),
            .result = pixels_view(expansion, expansion->dx, pixels.first),
        });
    if (expansion->gradient.total.data)
        matrix_multiply(&(MicroGemm){expansion->sums, by_columns(expansion->centred), de,
                                     .rows = expansion->narrow, .columns = expansion->wide,
                                     .depth = pixels.count, .add = expansion->has_sums});
    expansion->has_sums = true;
}

void expansion_end_slice(Expansion *expansion, int64_t slice)
{
    if (expansion->gradient.total.data)
        matrix_transpose(
            (Matrix){partial_sums_of(&expansion->gradient, slice).data, expansion->narrow},
            expansion->sums, expansion->narrow, expansion->wide);
    expansion->has_sums = false;
}

/* The rest of dx is an affine map of x - m. For each span, `maps` has its matrix W' F W [C, C] and
 * then its bias W' offset, which the GEMM multiplies by the column of ones in `centred`. */
typedef struct MomentsPath {
    const Expansion *expansion;
    Matrix maps;
} MomentsPath;

static Matrix map_of(const MomentsPath *path, int64_t span)
{
    return (Matrix){matrix_at(path->maps, span * (path->expansion->narrow + 1), 0),
                    path->maps.stride};
}

/* `scaled` becomes F W, with the offset as one more column. */
static void end_span(const MomentsPath *path, Matrix scaled, const NormChannels *state,
                     int64_t span)
{
    const Expansion *expansion = path->expansion;
    const int64_t narrow = expansion->narrow;
    for (int64_t k = 0; k < expansion->wide; k++) {
        for (int64_t c = 0; c < narrow; c++)
            *matrix_at(scaled, k, c) =
                state[k / LANES].d_factor[k % LANES] * *matrix_at(expansion->weight, k, c);
        *matrix_at(scaled, k, narrow) = state[k / LANES].offset[k % LANES];
    }
    matrix_multiply(&(MicroGemm){map_of(path, span), by_columns(scaled), expansion->weight,
                                 .rows = narrow + 1, .columns = narrow, .depth = expansion->wide});
    if (expansion->gradient.total.data)
        matrix_multiply(&(MicroGemm){{expansion->gradient.total.data, narrow},
                                     by_rows(scaled),
                                     scatter_of(expansion, span),
                                     .rows = expansion->wide,
                                     .columns = narrow,
                                     .depth = narrow,
                                     .add = true});
}

static void add_to_dx(const void *context, Worker *worker)
{
    const MomentsPath *path = context;
    const Expansion *expansion = path->expansion;
    const int64_t tiles = divide_up(expansion->rows, TILE_PIXELS);
    const Matrix centred = centred_new(expansion, &worker->scratch, TILE_PIXELS);
    while (next_piece(worker)) {
        const Range own = worker_range(worker, expansion->spans * tiles);
        for (int64_t i = own.first; i < own.first + own.count; i++) {
            const int64_t span = i / tiles;
            Range tile = range_part(expansion->rows, tiles, i % tiles);
            tile.first += span * expansion->rows;
            centre(centred, expansion, tile, mean_of(expansion, span));
            const MatrixView dx = pixels_view(expansion, expansion->dx, tile.first);
            matrix_multiply(&(MicroGemm){.a = by_rows(centred),
                                         map_of(path, span),
                                         .rows = tile.count,
                                         .columns = expansion->narrow,
                                         .depth = expansion->narrow + 1,
                                         .addend = dx,
                                         .result = dx});
        }
    }
}

void expansion_end_gradients(CpuLaunch *launch, const Expansion *expansion, const Norm *shared_norm,
                             const ChannelSums *sums)
{
    const int64_t narrow = expansion->narrow;
    const int64_t wide = expansion->wide;
    const MomentsPath path = {expansion,
                              matrix_new(&launch->shared, expansion->spans * (narrow + 1), narrow)};
    const Matrix scaled = matrix_new(&launch->shared, wide, narrow + 1);
    Norm norm = *shared_norm;
    norm.state = norm_channels_new(&launch->shared, wide);
    partial_sums_combine(launch, &expansion->gradient);
    for (int64_t span = 0; !launch->sizing && span < expansion->spans; span++) {
        const float *moments = (const float *)expansion->moments.data + span * 2 * wide;
        norm_start_span(&norm, moments, moments + wide);
        norm_set_dx_factors(&norm, sums, span);
        end_span(&path, scaled, norm.state, span);
    }
    if (expansion->dx.data)
        for_each_piece(launch, pieces_for(launch, expansion->spans * expansion->rows, narrow),
                       add_to_dx, &path);
}
