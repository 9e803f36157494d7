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

struct PoolInterval {
    uint32_t first;
    uint32_t end;
};

/* Along one axis: the inputs that an output's window covers. */
DEVICE PoolInterval inputs_under(const Window &window, int axis, uint32_t output, uint32_t inputs)
{
    uint32_t start = output * window.stride[axis];
    uint32_t padding = window.padding[axis];
    return {Max::combine(start, padding) - padding,
            Min::combine(start + window.size[axis] - padding, inputs)};
}

/* Along one axis: the outputs whose windows cover an input. */
DEVICE PoolInterval outputs_over(const Window &window, int axis, uint32_t input, uint32_t outputs)
{
    uint32_t padded = input + window.padding[axis];
    uint32_t size = window.size[axis];
    return {padded < size ? 0 : (padded - size) / window.stride[axis] + 1,
            Min::combine(padded / window.stride[axis] + 1, outputs)};
}

DEVICE uint32_t cell_of(const Window &window, Pixel output, Pixel input)
{
    uint32_t row = input.row + window.padding[0] - output.row * window.stride[0];
    uint32_t column = input.column + window.padding[1] - output.column * window.stride[1];
    return row * window.size[1] + column;
}

/* Calls use(index in x, cell) for each cell in the window of an output pixel, but not padding. */
template <typename Use>
DEVICE void for_each_cell(const Pooling &pooling, Pixel output, uint32_t channel, Use use)
{
    PoolInterval rows = inputs_under(pooling.window, 0, output.row, pooling.input.height);
    PoolInterval columns = inputs_under(pooling.window, 1, output.column, pooling.input.width);
    for (Pixel input = {output.sample, rows.first, 0}; input.row < rows.end; input.row++)
        for (input.column = columns.first; input.column < columns.end; input.column++)
            use(pixel_index(pooling.input, input) * pooling.channels + channel,
                cell_of(pooling.window, output, input));
}

/* Calls use(index in y, the pixel's cell there) for each window that covers an input pixel.
 * Gradients gather so, in a fixed order, where scattering would need atomics. */
template <typename Use>
DEVICE void for_each_window(const Pooling &pooling, Pixel input, uint32_t channel, Use use)
{
    PoolInterval rows = outputs_over(pooling.window, 0, input.row, pooling.output.height);
    PoolInterval columns = outputs_over(pooling.window, 1, input.column, pooling.output.width);
    for (Pixel output = {input.sample, rows.first, 0}; output.row < rows.end; output.row++)
        for (output.column = columns.first; output.column < columns.end; output.column++)
            use(pixel_index(pooling.output, output) * pooling.channels + channel,
                cell_of(pooling.window, output, input));
}

/* The running maxima of a window, and their argmax cells. */
template <int W> struct WindowMax {
    Vec<W> value;
    Vec<W, uint8_t> cell;
};

/* The maxima of value(index in x) over the window of a row of y. */
template <int W, typename Value>
DEVICE WindowMax<W> window_max(const Pooling &pooling, uint32_t row, uint32_t channel, Value value)
{
    Pixel output = pixel_at(pooling.output, row);
    Pixel first = {output.sample,
                   inputs_under(pooling.window, 0, output.row, pooling.input.height).first,
                   inputs_under(pooling.window, 1, output.column, pooling.input.width).first};
    WindowMax<W> best;
    for (int i = 0; i < W; i++) {
        best.value.at[i] = -INFINITY;
        best.cell.at[i] = (uint8_t)cell_of(pooling.window, output, first);
    }
    for_each_cell(pooling, output, channel, [&](uint32_t index, uint32_t cell) {
        Vec<W> rival = value(index);
        for (int i = 0; i < W; i++) {
            if (rival.at[i] > best.value.at[i] || isnan(rival.at[i])) {
                best.value.at[i] = rival.at[i];
                best.cell.at[i] = (uint8_t)cell;
            }
        }
    });
    return best;
}

template <typename T, int W>
DEVICE void window_max_store(void *y, uint8_t *argmax, uint32_t index, const WindowMax<W> &best)
{
    store_as<T>(y, index, best.value);
    if (argmax)
        store(argmax + index, best.cell);
}

/* The gradient that a max-pool passes to a row of x. */
template <typename T, int W>
DEVICE Vec<W> window_max_gradient(const Pooling &pooling, const void *dy, const uint8_t *argmax,
                                  uint32_t row, uint32_t channel)
{
    Vec<W> sum = {};
    for_each_window(pooling, pixel_at(pooling.input, row), channel,
                    [&](uint32_t index, uint32_t cell) {
                        Vec<W> terms = load_as<T, W>(dy, index);
                        Vec<W, uint8_t> chosen = load<W>(argmax + index);
                        for (int i = 0; i < W; i++)
                            if (chosen.at[i] == cell)
                                sum.at[i] += terms.at[i];
                    });
    return sum;
}
