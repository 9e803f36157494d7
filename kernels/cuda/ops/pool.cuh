/* What the pools share with a batch norm that pools. */
#pragma once

#include "kernels/cuda/common/device.cuh"
#include "kernels/cuda/ops/pool.h"

struct Pixel {
    uint32_t sample;
    uint32_t row;
    uint32_t column;
};

DEVICE Pixel pixel_at(Plane plane, uint32_t index)
{
    return {index / plane.width / plane.height, index / plane.width % plane.height,
            index % plane.width};
}

DEVICE uint32_t pixel_index(Plane plane, Pixel pixel)
{
    return (pixel.sample * plane.height + pixel.row) * plane.width + pixel.column;
}

/* The largest values of a window so far, and their cells. */
template <int W> struct Winners {
    Pack<W> value;
    Pack<W, uint8_t> cell;
};

template <int W> DEVICE Winners<W> winners_start(uint32_t first_cell)
{
    Winners<W> winners;
    for (int i = 0; i < W; i++) {
        winners.value.at[i] = -INFINITY;
        winners.cell.at[i] = (uint8_t)first_cell;
    }
    return winners;
}

template <int W> DEVICE void winners_challenge(Winners<W> &winners, Pack<W> value, uint32_t cell)
{
    for (int i = 0; i < W; i++) {
        if (value.at[i] > winners.value.at[i] || isnan(value.at[i])) {
            winners.value.at[i] = value.at[i];
            winners.cell.at[i] = (uint8_t)cell;
        }
    }
}

template <typename T, int W>
DEVICE void winners_store(void *y, uint8_t *argmax, uint32_t index, const Winners<W> &winners)
{
    store_as<T>(y, index, winners.value);
    if (argmax)
        store(argmax + index, winners.cell);
}
