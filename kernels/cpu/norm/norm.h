/* The passes that BatchNorm and GroupNorm share. A span is a run of consecutive samples that share
 * their mean and variance. Both norms scale and shift each channel by constants that hold for a
 * span, and differ only in where those come from. */
#pragma once

#include "kernels/cpu/ops/activation.h"
#include "kernels/cpu/simd/typed_pointer.h"

/* For one vector of channels. With d = x - mean: z = d * scale + bias, and dx = dz * scale + d *
 * d_factor + offset. */
typedef struct NormChannels {
    Vector mean, inverse_std, scale, bias, d_factor, offset;
    Totals dz, dz_d;       /* sums over the span */
    Totals dweight, dbias; /* sums over all spans */
} NormChannels;

typedef struct Norm {
    void *x, *residual, *y; /* y is dy in a gradient */
    void *dx, *dz;
    bool bf16; /* of those five */
    uint8_t *argmax;
    const float *weight, *bias;
    float epsilon;
    ActivationSpec act;
    int32_t pool;
    int64_t rows; /* of x in a span */
    int64_t height, width, channels;
    NormChannels *state;
} Norm;

#define norm_start_span PER_ISA(norm_start_span)
#define norm_forward PER_ISA(norm_forward)
#define norm_sum PER_ISA(norm_sum)
#define norm_backward PER_ISA(norm_backward)
#define norm_store_sums PER_ISA(norm_store_sums)
#define norm_end_sums PER_ISA(norm_end_sums)
#define norm_set_dx_factors PER_ISA(norm_set_dx_factors)

/* Takes a mean and a variance for each channel. */
void norm_start_span(const Norm *norm, const float *means, const float *variances);
/* Writes y and `argmax`. */
void norm_forward(const Norm *norm, int64_t span);
/* Sets the sums of dz and dz * d, and ends them. */
void norm_sum(const Norm *norm, int64_t span);
/* Adds the span's part to dweight and dbias. */
void norm_end_sums(const Norm *norm);
/* Sets each d_factor and offset, where each channel has moments of its own. */
void norm_set_dx_factors(const Norm *norm);
/* Writes dx and dz, once the caller has set each d_factor and offset. */
void norm_backward(const Norm *norm, int64_t span);
/* Either may be NULL. */
void norm_store_sums(float *dweight, float *dbias, const Norm *norm);
