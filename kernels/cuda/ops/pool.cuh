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

/* The running maxima of a window, and their argmax cells. */
template <int W> struct WindowMax {
    Vec<W> value;
    Vec<W, uint8_t> cell;
};

template <int W> DEVICE WindowMax<W> window_max_start(uint32_t first_cell)
{
    WindowMax<W> best;
    for (int i = 0; i < W; i++) {
        best.value.at[i] = -INFINITY;
        best.cell.at[i] = (uint8_t)first_cell;
    }
    return best;
}

template <int W> DEVICE void window_max_update(WindowMax<W> &best, Vec<W> value, uint32_t cell)
{
    for (int i = 0; i < W; i++) {
        if (value.at[i] > best.value.at[i] || isnan(value.at[i])) {
            best.value.at[i] = value.at[i];
            best.cell.at[i] = (uint8_t)cell;
        }
    }
}

template <typename T, int W>
DEVICE void window_max_store(void *y, uint8_t *argmax, uint32_t index, const WindowMax<W> &best)
{
    store_as<T>(y, index, best.value);
    if (argmax)
        store(argmax + index, best.cell);
}
