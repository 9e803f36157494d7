/* What layer norm shares with its gradient. */
#pragma once

#include "kernels/cuda/common/dropout.cuh"
#include "kernels/cuda/common/row_mapping.cuh"
#include "kernels/cuda/ops/layer_norm.h"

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
