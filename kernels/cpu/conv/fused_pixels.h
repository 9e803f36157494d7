/* The norms' work in a norm_conv, on one vector of one pixel's channels. */
#pragma once

#include "kernels/cpu/conv/fused.h"

#include <assert.h>

/* Reads one vector of channels. `first` is x or dy, and `second` is y if g includes the gradient
 * that comes through y's moments. */
typedef struct PixelSource {
    Vector mean, scale, bias;
    TypedPointer first, second;
    int64_t stride, left;
    ActivationSpec act;
} PixelSource;

/* Without a norm, its constants leave a value as it is. */
INLINE PixelSource source_of(const FusedNorms *fused, ConvOperand operand, int64_t pixel,
                             int64_t channel)
{
    int64_t channels = operand == OPERAND_INPUT ? fused->in.channels : fused->out.channels;
    int64_t at = pixel * channels + channel;
    TypedPointer first = operand == OPERAND_INPUT ? fused->x : fused->dy;
    PixelSource source = {.first = first.data ? typed_from(first, at) : first,
                          .stride = channels,
                          .left = channels - channel,
                          .scale = vector_of(1),
                          .act = activation_spec(ACTIVATION_NONE)};
    if (operand == OPERAND_INPUT && fused->norm.state) {
        const NormChannels *state = &fused->norm.state[channel / LANES];
        source.mean = state->mean;
        source.scale = state->scale;
        source.bias = state->bias;
        source.act.low = fused->norm.act.low;
        source.act.high = fused->norm.act.high;
    } else if (operand == OPERAND_GRADIENT && fused->dmoments) {
        const NormChannels *dmoments = &fused->dmoments[channel / LANES];
        source.second = typed_from(fused->y, at);
        source.mean = dmoments->mean;
        source.scale = dmoments->d_factor;
        source.bias = dmoments->offset;
    }
    return source;
}

INLINE PixelSource source_whole(PixelSource source, bool bf16)
{
    source.first.bf16 = source.second.bf16 = bf16;
    source.left = LANES;
    return source;
}

INLINE Vector source_value(const PixelSource *source, int64_t pixel, bool adds_dmoments)
{
    Vector first = typed_load(source->first, pixel * source->stride, source->left);
    if (!adds_dmoments)
        return activate(source->act, vector_fma(first - source->mean, source->scale, source->bias));
    Vector d = typed_load(source->second, pixel * source->stride, source->left) - source->mean;
    return first + vector_multiply_add(d, source->scale, source->bias);
}

/* Where one vector of channels goes. */
typedef struct PixelTarget {
    TypedPointer pointer;
    int64_t stride, left;
    bool streams;
} PixelTarget;

INLINE PixelTarget target_of(const FusedNorms *fused, TypedPointer pointer, int64_t channels,
                             int64_t pixel, int64_t channel)
{
    if (pointer.data)
        pointer = typed_from(pointer, pixel * channels + channel);
    return (PixelTarget){pointer, channels, channels - channel, fused->streams};
}

INLINE PixelTarget target_whole(PixelTarget target, bool bf16, bool streams)
{
    return (PixelTarget){{target.pointer.data, bf16}, target.stride, LANES, streams};
}

INLINE void target_store(PixelTarget target, int64_t pixel, Vector value)
{
    if (target.streams)
        vector_stream((float *)target.pointer.data + pixel * target.stride, value);
    else
        typed_store(target.pointer, pixel * target.stride, value, target.left);
}

INLINE Vector target_round(PixelTarget target, Vector value)
{
    return target.pointer.bf16 ? vector_as_bf16(value) : value;
}

/* Returns the value as it was stored. */
INLINE Vector store_output(PixelTarget y, int64_t pixel, Vector value)
{
    target_store(y, pixel, value);
    return target_round(y, value);
}

/* The sums of dz and of dz * d, where d = x - mean. */
typedef struct NormSums {
    Vector dz, dz_d;
} NormSums;

/* From da to the part of dx that does not come through the moments. */
INLINE Vector through_norm(NormSums *sums, const PixelSource *x, Vector d, Vector da)
{
    Vector dz = activation_gradient(x->act, da, vector_fma(d, x->scale, x->bias));
    sums->dz += dz;
    sums->dz_d = vector_multiply_add(dz, d, sums->dz_d);
    return dz * x->scale;
}

INLINE void sums_carry(ChannelTotals *totals, NormSums sums)
{
    totals_add(&totals->first, sums.dz);
    totals_add(&totals->second, sums.dz_d);
}
