/* The norms' work in a norm_conv, on one vector of one pixel's channels. */
#pragma once

#include "kernels/cpu/vector/joined.h"

#include <assert.h>

/* Of one vector of channels. `first` is x or dy, and `second` is y if it pulls on dy. */
typedef struct Source {
    Vector mean, scale, bias;
    Flow first, second;
    int64_t stride, left;
    Curve curve;
} Source;

/* Without a norm, its constants leave a value as it is. */
INLINE Source source_of(const Joined *joined, Side side, int64_t pixel, int64_t channel)
{
    int64_t channels = side == SIDE_A ? joined->in.channels : joined->out.channels;
    int64_t at = pixel * channels + channel;
    Flow first = side == SIDE_A ? joined->x : joined->dy;
    Source source = {.first = first.data ? flow_from(first, at) : first,
                     .stride = channels,
                     .left = channels - channel,
                     .scale = vector_of(1),
                     .curve = curve_of(ACTIVATION_NONE)};
    if (side == SIDE_A && joined->norm.state) {
        const Channels *state = &joined->norm.state[channel / LANES];
        source.mean = state->mean;
        source.scale = state->scale;
        source.bias = state->bias;
        source.curve.low = joined->norm.curve.low;
        source.curve.high = joined->norm.curve.high;
    } else if (side == SIDE_G && joined->pull) {
        const Channels *pull = &joined->pull[channel / LANES];
        source.second = flow_from(joined->y, at);
        source.mean = pull->mean;
        source.scale = pull->slope;
        source.bias = pull->offset;
    }
    return source;
}

INLINE Source source_whole(Source source, bool bf16)
{
    source.first.bf16 = source.second.bf16 = bf16;
    source.left = LANES;
    return source;
}

INLINE Vector source_value(const Source *source, int64_t pixel, bool pulls)
{
    Vector first = flow_load(source->first, pixel * source->stride, source->left);
    if (!pulls)
        return activate(source->curve,
                        vector_fma(first - source->mean, source->scale, source->bias));
    Vector d = flow_load(source->second, pixel * source->stride, source->left) - source->mean;
    return first + vector_multiply_add(d, source->scale, source->bias);
}

/* Where one vector of channels goes. */
typedef struct Target {
    Flow flow;
    int64_t stride, left;
    bool streams;
} Target;

INLINE Target target_of(const Joined *joined, Flow flow, int64_t channels, int64_t pixel,
                        int64_t channel)
{
    if (flow.data)
        flow = flow_from(flow, pixel * channels + channel);
    return (Target){flow, channels, channels - channel, joined->streams};
}

INLINE Target target_whole(Target target, bool bf16, bool streams)
{
    return (Target){{target.flow.data, bf16}, target.stride, LANES, streams};
}

INLINE void target_store(Target target, int64_t pixel, Vector value)
{
    if (target.streams)
        vector_stream((float *)target.flow.data + pixel * target.stride, value);
    else
        flow_store(target.flow, pixel * target.stride, value, target.left);
}

INLINE Vector target_keeps(Target target, Vector value)
{
    return target.flow.bf16 ? vector_as_bf16(value) : value;
}

/* Returns the value as it was stored. */
INLINE Vector store_output(Target y, int64_t pixel, Vector value)
{
    target_store(y, pixel, value);
    return target_keeps(y, value);
}

/* Of dz and of dz * d, where d = x - mean. */
typedef struct Sums {
    Vector dz, dz_d;
} Sums;

/* From da to the part of dx that does not come through the moments. */
INLINE Vector through_norm(Sums *sums, const Source *x, Vector d, Vector da)
{
    Vector dz = activation_gradient(x->curve, da, vector_fma(d, x->scale, x->bias));
    sums->dz += dz;
    sums->dz_d = vector_multiply_add(dz, d, sums->dz_d);
    return dz * x->scale;
}

INLINE void sums_carry(Channels *state, Sums sums)
{
    totals_add(&state->dz, sums.dz);
    totals_add(&state->dz_d, sums.dz_d);
}
