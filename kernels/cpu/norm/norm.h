/* The passes that BatchNorm and GroupNorm share. A span is a run of consecutive samples that share
 * their mean and variance. Both norms scale and shift each channel by constants that hold for a
 * span, and differ only in where those come from. */
#pragma once

#include "kernels/cpu/ops/activation.h"
#include "kernels/cpu/simd/partial_sums.h"

/* For one vector of channels. With d = x - mean: z = d * scale + bias, and dx = dz * scale + d *
 * d_factor + offset. */
typedef struct NormChannels {
    Vector mean, inverse_std, scale, bias, d_factor, offset;
} NormChannels;

typedef struct Norm {
    void *x, *residual, *y; /* y is dy in a gradient */
    void *dx, *dz;
    bool bf16; /* of those five */
    uint8_t *argmax;
    const float *weight, *bias;
    float epsilon;
    ActivationSpec act;
    bool inlines_silu; /* a constant in each copy of norm.c's loops, which set it */
    int32_t pool;
    int64_t rows; /* of x in a span */
    int64_t height, width, channels;
    /* A thread's own. */
    NormChannels *state;
    ChannelTotals *sums; /* over its slice: of dz, and of dz * d; see norm_end_sums */
} Norm;

typedef enum NormPass { PASS_FORWARD, PASS_SUMS, PASS_GRADIENT } NormPass;

/* Of a span. Each slice's totals cost about as much as ten rows. */
static inline int64_t norm_slices(int64_t rows, int64_t channels)
{
    return slices_for(rows, larger(96, MIN_SLICE_ELEMENTS / channels));
}

static inline NormChannels *norm_channels_new(Scratch *scratch, int64_t channels)
{
    int64_t count = divide_up(channels, LANES);
    NormChannels *state = SCRATCH_NEW(scratch, NormChannels, count);
    return state ? memset(state, 0, count * sizeof *state) : NULL;
}

#define norm_lines PER_ISA(norm_lines)
#define norm_start_span PER_ISA(norm_start_span)
#define norm_forward PER_ISA(norm_forward)
#define norm_sum PER_ISA(norm_sum)
#define norm_backward PER_ISA(norm_backward)
#define norm_store_sums PER_ISA(norm_store_sums)
#define norm_end_sums PER_ISA(norm_end_sums)
#define norm_set_dx_factors PER_ISA(norm_set_dx_factors)

/* The passes take some of a span's lines, of which it has this many. */
int64_t norm_lines(const Norm *norm);

/* Takes a mean and a variance for each channel. */
void norm_start_span(const Norm *norm, const float *means, const float *variances);
/* Writes y and `argmax`. */
void norm_forward(const Norm *norm, int64_t span, Range lines);
/* Adds to `sums`, and ends them. Writes dz. */
void norm_sum(const Norm *norm, int64_t span, Range lines);
/* Divides the second sum by the standard deviation. The two are then terms of dbias and dweight. */
void norm_end_sums(const Norm *norm, Range channels);
/* Sets each d_factor and offset, where each channel has moments of its own. */
void norm_set_dx_factors(const Norm *norm, const ChannelSums *sums, int64_t span);
/* Writes dx, once the caller has set each d_factor and offset. */
void norm_backward(const Norm *norm, int64_t span, Range lines);
/* Either may be NULL. */
void norm_store_sums(CpuLaunch *launch, float *dweight, float *dbias, const ChannelSums *sums);
