/* The copies between a norm_conv's tensors and its method's scratch. Whole vectors of each type
 * have loops of their own, in which nothing is left to decide. */
#include "kernels/cpu/vector/joined_pixels.h"
#include "kernels/cpu/vector/pairs.h"

INLINE void load_lines(Joined *joined, Source source, const Strip strip, bool pulls)
{
    for (int64_t line = 0; line < strip.lines; line++) {
        float *to = strip.data + line * strip.line_step;
        for (int64_t first = 0; first < strip.pixels; first += WORK_PER_FETCH) {
            int64_t end = smaller(first + WORK_PER_FETCH, strip.pixels);
            joined_did(joined, end - first);
            for (int64_t i = first; i < end; i++)
                vector_store(to + i * LANES, source_value(&source, line * strip.pixels + i, pulls),
                             LANES);
        }
    }
}

INLINE void load_any(Joined *joined, Source source, const Strip *strip, bool pulls)
{
    if (source.left < LANES)
        load_lines(joined, source, *strip, pulls);
    else if (source.first.bf16)
        load_lines(joined, source_whole(source, true), *strip, pulls);
    else
        load_lines(joined, source_whole(source, false), *strip, pulls);
}

void joined_load(Joined *joined, Side side, const Strip *strip)
{
    Source source = source_of(joined, side, strip->pixel, strip->channel);
    if (source.second.data)
        load_any(joined, source, strip, true);
    else
        load_any(joined, source, strip, false);
}

/* Past the last pixel, `along` has room for a row of zeros. */
INLINE void load_pair(const Source *source, float *along, float *down, int64_t pixel,
                      bool has_second, bool pulls)
{
    Vector first = source_value(source, pixel, pulls);
    Vector second = has_second ? source_value(source, pixel + 1, pulls) : vector_of(0);
    if (along)
        vector_store(along + pixel * (LANES / 2), pairs_in_turn(first, second), LANES);
    if (down)
        vector_store(down + pixel * (LANES / 2), pairs_of(first, second), LANES);
}

INLINE void load_pairs(Joined *joined, Source source, const Strip strip, float *along, bool pulls)
{
    for (int64_t first = 0; first < strip.pixels; first += WORK_PER_FETCH) {
        int64_t end = smaller(first + WORK_PER_FETCH, strip.pixels);
        joined_did(joined, end - first);
        for (int64_t i = first; i + 1 < end; i += 2)
            load_pair(&source, along, strip.data, i, true, pulls);
    }
    if (strip.pixels % 2)
        load_pair(&source, along, strip.data, strip.pixels - 1, false, pulls);
}

void joined_load_pairs(Joined *joined, Side side, const Strip *strip, float *along)
{
    if (!NATIVE_BF16)
        return;
    Source source = source_of(joined, side, strip->pixel, strip->channel);
    source.first.bf16 = source.second.bf16 = true;
    if (source.second.data)
        load_pairs(joined, source, *strip, along, true);
    else
        load_pairs(joined, source, *strip, along, false);
}

INLINE Vector strip_at(const Strip *strip, int64_t pixel)
{
    return vector_load(strip->data + pixel * LANES, LANES);
}

INLINE void store_y(Joined *joined, Target y, const Strip strip)
{
    for (int64_t first = 0; first < strip.pixels; first += SPREAD_VALUES) {
        int64_t count = smaller(SPREAD_VALUES, strip.pixels - first);
        joined_did(joined, count);
        Deviations even = {.first = store_output(y, first, strip_at(&strip, first))};
        Deviations odd = even;
        for (int64_t i = first + 1; i + 1 < first + count; i += 2) {
            deviations_add(&odd, store_output(y, i, strip_at(&strip, i)));
            deviations_add(&even, store_output(y, i + 1, strip_at(&strip, i + 1)));
        }
        if (count % 2 == 0)
            deviations_add(&odd,
                           store_output(y, first + count - 1, strip_at(&strip, first + count - 1)));
        if (joined->after.spreads)
            spread_add(&joined->after.spreads[strip.channel / LANES], deviations_join(even, odd),
                       count);
    }
}

void joined_store_y(Joined *joined, const Strip *strip)
{
    Target y = target_of(joined, joined->y, joined->out.channels, strip->pixel, strip->channel);
    assert(y.flow.data);
    if (y.left < LANES)
        store_y(joined, y, *strip);
    else if (y.flow.bf16)
        store_y(joined, target_whole(y, true, false), *strip);
    else if (LANES == LINE_FLOATS && y.streams)
        store_y(joined, target_whole(y, false, true), *strip);
    else
        store_y(joined, target_whole(y, false, false), *strip);
}

/* `plain` promises that dx is asked for, and that there is no addend. */
INLINE void store_gradient(Sums *sums, const Source *x, Target dx, Flow addend, const Strip *strip,
                           int64_t pixel, bool plain)
{
    Vector d = flow_load(x->first, pixel * x->stride, x->left) - x->mean;
    Vector value = through_norm(sums, x, d, strip_at(strip, pixel));
    if (!plain && addend.data)
        value += flow_load(addend, pixel * x->stride, x->left);
    if (plain || dx.flow.data)
        target_store(dx, pixel, value);
}

INLINE void store_dx(Joined *joined, Source x, Target dx, Flow addend, const Strip strip,
                     bool plain)
{
    Channels *state = &joined->norm.state[strip.channel / LANES];
    for (int64_t first = 0; first < strip.pixels; first += SPREAD_VALUES) {
        int64_t end = smaller(first + SPREAD_VALUES, strip.pixels);
        joined_did(joined, end - first);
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

static void store_da(Joined *joined, Target dx, Flow addend, const Strip strip)
{
    assert(dx.flow.data);
    joined_did(joined, strip.pixels);
    for (int64_t i = 0; i < strip.pixels; i++) {
        Vector value = strip_at(&strip, i);
        target_store(dx, i,
                     addend.data ? value + flow_load(addend, i * dx.stride, dx.left) : value);
    }
}

void joined_store_dx(Joined *joined, const Strip *strip)
{
    Target dx = target_of(joined, joined->dx, joined->in.channels, strip->pixel, strip->channel);
    Flow addend =
        target_of(joined, joined->addend, joined->in.channels, strip->pixel, strip->channel).flow;
    if (!joined->norm.state) {
        store_da(joined, dx, addend, *strip);
        return;
    }
    Source x = source_of(joined, SIDE_A, strip->pixel, strip->channel);
    if (dx.left < LANES || addend.data || !dx.flow.data)
        store_dx(joined, x, dx, addend, *strip, false);
    else if (dx.flow.bf16)
        store_dx(joined, source_whole(x, true), target_whole(dx, true, false), addend, *strip,
                 true);
    else if (LANES == LINE_FLOATS && dx.streams)
        store_dx(joined, source_whole(x, false), target_whole(dx, false, true), addend, *strip,
                 true);
    else
        store_dx(joined, source_whole(x, false), target_whole(dx, false, false), addend, *strip,
                 true);
}

/* From the end, which is still in cache, to the start, which the next call reads first. */
void joined_follow_moments(const Joined *joined, int64_t span)
{
    enum { AHEAD = 1024 };
    const Norm norm = joined->norm;
    const Flow x = joined->x;
    const Flow dx = joined->dx;
    for (int64_t row = (span + 1) * norm.rows - 1; row >= span * norm.rows; row--) {
        for (int64_t c = (norm.channels - 1) / LANES * LANES; c >= 0; c -= LANES) {
            const Channels *state = &norm.state[(uint64_t)c / LANES];
            int64_t at = row * norm.channels + c;
            int64_t left = norm.channels - c;
            flow_prefetch(x, at - AHEAD);
            flow_prefetch(dx, at - AHEAD);
            Vector d = flow_load(x, at, left) - state->mean;
            Vector through = vector_multiply_add(d, state->slope, state->offset);
            flow_store(dx, at, flow_load(dx, at, left) + through, left);
        }
    }
}
