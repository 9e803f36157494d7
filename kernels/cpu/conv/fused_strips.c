/* The copies between a norm_conv's tensors and its method's scratch. Whole vectors of each type
 * have loops of their own, in which nothing is left to decide. */
#include "kernels/cpu/conv/fused_pixels.h"
#include "kernels/cpu/gemm/pairs.h"

INLINE void load_lines(FusedNorms *fused, PixelSource source, const Strip strip, bool pulls)
{
    for (int64_t line = 0; line < strip.lines; line++) {
        float *to = strip.data + line * strip.line_step;
        for (int64_t first = 0; first < strip.pixels; first += WORK_PER_FETCH) {
            int64_t end = smaller(first + WORK_PER_FETCH, strip.pixels);
            fused_did(fused, end - first);
            for (int64_t i = first; i < end; i++)
                vector_store(to + i * LANES, source_value(&source, line * strip.pixels + i, pulls),
                             LANES);
        }
    }
}

INLINE void load_any(FusedNorms *fused, PixelSource source, const Strip *strip, bool pulls)
{
    if (source.left < LANES)
        load_lines(fused, source, *strip, pulls);
    else if (source.first.bf16)
        load_lines(fused, source_whole(source, true), *strip, pulls);
    else
        load_lines(fused, source_whole(source, false), *strip, pulls);
}

void fused_load(FusedNorms *fused, Side side, const Strip *strip)
{
    PixelSource source = source_of(fused, side, strip->pixel, strip->channel);
    if (source.second.data)
        load_any(fused, source, strip, true);
    else
        load_any(fused, source, strip, false);
}

/* Past the last pixel, `along` has room for a row of zeros. */
INLINE void load_pair(const PixelSource *source, float *along, float *down, int64_t pixel,
                      bool has_second, bool pulls)
{
    Vector first = source_value(source, pixel, pulls);
    Vector second = has_second ? source_value(source, pixel + 1, pulls) : vector_of(0);
    if (along)
        vector_store(along + pixel * (LANES / 2), pairs_in_turn(first, second), LANES);
    if (down)
        vector_store(down + pixel * (LANES / 2), pairs_of(first, second), LANES);
}

INLINE void load_pairs(FusedNorms *fused, PixelSource source, const Strip strip, float *along,
                       bool pulls)
{
    for (int64_t first = 0; first < strip.pixels; first += WORK_PER_FETCH) {
        int64_t end = smaller(first + WORK_PER_FETCH, strip.pixels);
        fused_did(fused, end - first);
        for (int64_t i = first; i + 1 < end; i += 2)
            load_pair(&source, along, strip.data, i, true, pulls);
    }
    if (strip.pixels % 2)
        load_pair(&source, along, strip.data, strip.pixels - 1, false, pulls);
}

void fused_load_pairs(FusedNorms *fused, Side side, const Strip *strip, float *along)
{
    if (!NATIVE_BF16)
        return;
    PixelSource source = source_of(fused, side, strip->pixel, strip->channel);
    source.first.bf16 = source.second.bf16 = true;
    if (source.second.data)
        load_pairs(fused, source, *strip, along, true);
    else
        load_pairs(fused, source, *strip, along, false);
}

INLINE Vector strip_at(const Strip *strip, int64_t pixel)
{
    return vector_load(strip->data + pixel * LANES, LANES);
}

INLINE void store_y(FusedNorms *fused, Target y, const Strip strip)
{
    for (int64_t first = 0; first < strip.pixels; first += SPREAD_VALUES) {
        int64_t count = smaller(SPREAD_VALUES, strip.pixels - first);
        fused_did(fused, count);
        Deviations even = {.first = store_output(y, first, strip_at(&strip, first))};
        Deviations odd = even;
        for (int64_t i = first + 1; i + 1 < first + count; i += 2) {
            deviations_add(&odd, store_output(y, i, strip_at(&strip, i)));
            deviations_add(&even, store_output(y, i + 1, strip_at(&strip, i + 1)));
        }
        if (count % 2 == 0)
            deviations_add(&odd,
                           store_output(y, first + count - 1, strip_at(&strip, first + count - 1)));
        if (fused->after.spreads)
            running_moments_add(&fused->after.spreads[strip.channel / LANES],
                                deviations_join(even, odd), count);
    }
}

void fused_store_y(FusedNorms *fused, const Strip *strip)
{
    Target y = target_of(fused, fused->y, fused->out.channels, strip->pixel, strip->channel);
    assert(y.pointer.data);
    if (y.left < LANES)
        store_y(fused, y, *strip);
    else if (y.pointer.bf16)
        store_y(fused, target_whole(y, true, false), *strip);
    else if (LANES == LINE_FLOATS && y.streams)
        store_y(fused, target_whole(y, false, true), *strip);
    else
        store_y(fused, target_whole(y, false, false), *strip);
}

/* `plain` promises that dx is asked for, and that there is no addend. */
INLINE void store_gradient(Sums *sums, const PixelSource *x, Target dx, TypedPointer addend,
                           const Strip *strip, int64_t pixel, bool plain)
{
    Vector d = typed_load(x->first, pixel * x->stride, x->left) - x->mean;
    Vector value = through_norm(sums, x, d, strip_at(strip, pixel));
    if (!plain && addend.data)
        value += typed_load(addend, pixel * x->stride, x->left);
    if (plain || dx.pointer.data)
        target_store(dx, pixel, value);
}

INLINE void store_dx(FusedNorms *fused, PixelSource x, Target dx, TypedPointer addend,
                     const Strip strip, bool plain)
{
    Channels *state = &fused->norm.state[strip.channel / LANES];
    for (int64_t first = 0; first < strip.pixels; first += SPREAD_VALUES) {
        int64_t end = smaller(first + SPREAD_VALUES, strip.pixels);
        fused_did(fused, end - first);
        Sums even = {0};
        Sums odd = {0};
        for (int64_t i = first; i + 1 < end; i += 2) {
            store_gradient(&even, &x, dx, addend, &strip, i, plain);
            store_gradient(&odd, &x, dx, addend, &strip, i + 1, plain);
        }
        if (end % 2)
            store_gradient(&even, &x, dx, addend, &strip, end - 1, plain);
        sums_carry(state, (Sums){even.dz + odd.dz, even.dz_d + odd.dz_d});
    }
}

static void store_da(FusedNorms *fused, Target dx, TypedPointer addend, const Strip strip)
{
    assert(dx.pointer.data);
    fused_did(fused, strip.pixels);
    for (int64_t i = 0; i < strip.pixels; i++) {
        Vector value = strip_at(&strip, i);
        target_store(dx, i,
                     addend.data ? value + typed_load(addend, i * dx.stride, dx.left) : value);
    }
}

void fused_store_dx(FusedNorms *fused, const Strip *strip)
{
    Target dx = target_of(fused, fused->dx, fused->in.channels, strip->pixel, strip->channel);
    TypedPointer addend =
        target_of(fused, fused->addend, fused->in.channels, strip->pixel, strip->channel).pointer;
    if (!fused->norm.state) {
        store_da(fused, dx, addend, *strip);
        return;
    }
    PixelSource x = source_of(fused, SIDE_A, strip->pixel, strip->channel);
    if (dx.left < LANES || addend.data || !dx.pointer.data)
        store_dx(fused, x, dx, addend, *strip, false);
    else if (dx.pointer.bf16)
        store_dx(fused, source_whole(x, true), target_whole(dx, true, false), addend, *strip, true);
    else if (LANES == LINE_FLOATS && dx.streams)
        store_dx(fused, source_whole(x, false), target_whole(dx, false, true), addend, *strip,
                 true);
    else
        store_dx(fused, source_whole(x, false), target_whole(dx, false, false), addend, *strip,
                 true);
}

/* From the end, which is still in cache, to the start, which the next call reads first. */
void fused_follow_moments(const FusedNorms *fused, int64_t span)
{
    enum { AHEAD = 1024 };
    const Norm norm = fused->norm;
    const TypedPointer x = fused->x;
    const TypedPointer dx = fused->dx;
    for (int64_t row = (span + 1) * norm.rows - 1; row >= span * norm.rows; row--) {
        for (int64_t c = (norm.channels - 1) / LANES * LANES; c >= 0; c -= LANES) {
            const Channels *state = &norm.state[(uint64_t)c / LANES];
            int64_t at = row * norm.channels + c;
            int64_t left = norm.channels - c;
            typed_prefetch(x, at - AHEAD);
            typed_prefetch(dx, at - AHEAD);
            Vector d = typed_load(x, at, left) - state->mean;
            Vector through = vector_multiply_add(d, state->derivative, state->offset);
            typed_store(dx, at, typed_load(dx, at, left) + through, left);
        }
    }
}
