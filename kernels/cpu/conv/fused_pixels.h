/* The norms' work in a norm_conv, on one vector of one pixel's channels. */
#pragma once

#include "kernels/cpu/conv/fused.h"

#include <assert.h>

/* Of one vector of channels. `first` is x or dy, and `second` is y if it pulls on dy. */
typedef struct PixelSource {
    Vector mean, scale, bias;
    TypedPointer first, second;
    int64_t stride, left;
    ActivationCurve curve;
} PixelSource;

/* Without a norm, its constants leave a value as it is. */
INLINE PixelSource source_of(const FusedNorms *fused, Side side, int64_t pixel, int64_t channel)
{
    int64_t channels = side == SIDE_A ? fused->in.channels : fused->out.channels;
    int64_t at = pixel * channels + channel;
    TypedPointer first = side == SIDE_A ? fused->x : fused->dy;
    PixelSource source = {.first = first.data ? typed_from(first, at) : first,
                          .stride = channels,
                          .left = channels - channel,
                          .scale = vector_of(1),
                          .curve = curve_of(ACTIVATION_NONE)};
    if (side == SIDE_A && fused->norm.state) {
        const Channels *state = &fused->norm.state[channel / LANES];
        source.mean = state->mean;
        source.scale = state->scale;
        source.bias = state->bias;
        source.curve.low = fused->norm.curve.low;
        source.curve.high = fused->norm.curve.high;
    } else if (side == SIDE_G && fused->pull) {
        const Channels *pull = &fused->pull[channel / LANES];
        source.second = typed_from(fused->y, at);
        source.mean = pull->mean;
        source.scale = pull->derivative;
        source.bias = pull->offset;
    }
    return source;
}

INLINE PixelSource source_whole(PixelSource source, bool bf16)
{
    source.first.bf16 = source.second.bf16 = bf16;
    source.left = LANES;
    return source;
}

INLINE Vector source_value(const PixelSource *source, int64_t pixel, bool pulls)
{
    Vector first = typed_load(source->first, pixel * source->stride, source->left);
    if (!pulls)
        return activate(source->curve,
                        vector_fma(first - source->mean, source->scale, source->bias));
    Vector d = typed_load(source->second, pixel * source->stride, source->left) - source->mean;
    return first + vector_multiply_add(d, source->scale, source->bias);
}

/* Where one vector of channels goes. */
typedef struct Target {
    TypedPointer pointer;
    int64_t stride, left;
    bool streams;
} Target;

INLINE Target target_of(const FusedNorms *fused, TypedPointer pointer, int64_t channels,
                        int64_t pixel, int64_t channel)
{
    if (pointer.data)
        pointer = typed_from(pointer, pixel * channels + channel);
    return (Target){pointer, channels, channels - channel, fused->streams};
}

INLINE Target target_whole(Target target, bool bf16, bool streams)
{
    return (Target){{target.pointer.data, bf16}, target.stride, LANES, streams};
}

INLINE void target_store(Target target, int64_t pixel, Vector value)
{
    if (target.streams)
        vector_stream((float *)target.pointer.data + pixel * target.stride, value);
    else
        typed_store(target.pointer, pixel * target.stride, value, target.left);
}

INLINE Vector target_keeps(Target target, Vector value)
{
    return target.pointer.bf16 ? vector_as_bf16(value) : value;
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
INLINE Vector through_norm(Sums *sums, const PixelSource *x, Vector d, Vector da)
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
