/* What layer norm shares with its gradient. */
#pragma once

#include "kernels/cuda/common/dropout.cuh"
#include "kernels/cuda/common/row_mapping.cuh"
#include "kernels/cuda/ops/layer_norm.h"

/* As VECTOR_VARIANTS, with a second type Z for the residual, z and their gradients. It is T, except
 * in the kernels NAME_f32_residual. */
#define NORM_KERNEL(name, Arguments, blocks, x8_blocks)                                        \
    template <typename T, typename Z, int W> DEVICE void name##_of(const Arguments &a);        \
    VECTOR_VARIANTS(name, Arguments, blocks, x8_blocks)                                        \
    {                                                                                          \
        name##_of<T, T, W>(a);                                                                 \
    }                                                                                          \
    template <typename T, int W> DEVICE void name##_f32_residual(const Arguments &a)           \
    {                                                                                          \
        name##_of<T, float, W>(a);                                                             \
    }                                                                                          \
    VECTOR_VARIANT(name##_f32_residual, Arguments, bf16x1, Bf16, 1, blocks)                    \
    VECTOR_VARIANT(name##_f32_residual, Arguments, f16x1, F16, 1, blocks)                      \
    VECTOR_VARIANT(name##_f32_residual, Arguments, bf16x8, Bf16, HALVES_PER_VECTOR, x8_blocks) \
    VECTOR_VARIANT(name##_f32_residual, Arguments, f16x8, F16, HALVES_PER_VECTOR, x8_blocks)   \
    template <typename T, typename Z, int W> DEVICE void name##_of(const Arguments &a)

struct RowNorm {
    float mean;
    float scale; /* 1 / std */
};

DEVICE RowNorm row_norm(Vec<2> moments, float epsilon)
{
    return {moments.at[0], 1 / sqrtf(moments.at[1] + epsilon)};
}

template <int W> DEVICE Vec<W> standardize(Vec<W> x, RowNorm norm)
{
    for (int i = 0; i < W; i++)
        x.at[i] = (x.at[i] - norm.mean) * norm.scale;
    return x;
}

DEVICE uint32_t dropout_step(const RowDropout &dropout)
{
    return dropout.parameters.threshold ? dropout.place->step : 0;
}

DEVICE uint32_t dropout_token_index(const RowDropout &dropout, uint32_t row)
{
    return dropout.parameters.threshold ? dropout.token_indices[row] : 0;
}
