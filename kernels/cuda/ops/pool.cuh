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

/* Of an output's window. In the padding it wraps around, and adding a cell that lies inside the
 * image wraps it back. */
DEVICE Pixel window_corner(const Window &window, Pixel output)
{
    return {output.sample, output.row * window.stride[0] - window.padding[0],
            output.column * window.stride[1] - window.padding[1]};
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

/* Calls use(pixel, fetch(pixel)) for each pixel of a rectangle, row by row. A thread that waits
 * for each load in turn is bound by latency, so it fetches up to SIDE x SIDE before it uses one. */
template <uint32_t SIDE, typename Fetch, typename Use>
DEVICE void for_each_pixel(uint32_t sample, PoolInterval rows, PoolInterval columns, Fetch fetch,
                           Use use)
{
    uint32_t height = columns.first + SIDE < columns.end ? 1 : SIDE;
    for (uint32_t top = rows.first; top < rows.end; top += height) {
        uint32_t bottom = Min::combine(top + height, rows.end);
        for (uint32_t left = columns.first; left < columns.end; left += SIDE) {
            auto pixel = [&](uint32_t i) { return Pixel{sample, top + i / SIDE, left + i % SIDE}; };
            auto exists = [&](Pixel at) { return at.row < bottom && at.column < columns.end; };
            decltype(fetch(pixel(0))) fetched[SIDE * SIDE] = {};
            UNROLLED
            for (uint32_t i = 0; i < SIDE * SIDE; i++)
                if (exists(pixel(i)))
                    fetched[i] = fetch(pixel(i));
            UNROLLED
            for (uint32_t i = 0; i < SIDE * SIDE; i++)
                if (exists(pixel(i)))
                    use(pixel(i), fetched[i]);
        }
    }
}

/* The sides that hold a whole 3 x 3 window, and all that cover one input at a stride of 2. */
enum { CELLS_AT_ONCE = 3, WINDOWS_AT_ONCE = 2 };

/* Calls use(cell, x there) for each cell in the window of an output pixel, but not padding. */
template <typename T, int W, uint32_t SIDE, typename Use>
DEVICE void for_each_cell(const Pooling &pooling, const void *x, Pixel output, uint32_t channel,
                          Use use)
{
    auto fetch = [&](Pixel input) {
        return load_stored<T, W>(x, pixel_index(pooling.input, input) * pooling.channels + channel);
    };
    for_each_pixel<SIDE>(output.sample,
                         inputs_under(pooling.window, 0, output.row, pooling.input.height),
                         inputs_under(pooling.window, 1, output.column, pooling.input.width), fetch,
                         [&](Pixel input, Stored<T, W> value) {
                             use(cell_of(pooling.window, output, input), to_float<T, W>(value));
                         });
}

/* Calls use(the pixel's cell, fetch(index in y)) for each window that covers an input pixel.
 * Gradients gather so, in a fixed order, where scattering would need atomics. */
template <typename Fetch, typename Use>
DEVICE void for_each_window(const Pooling &pooling, Pixel input, uint32_t channel, Fetch fetch,
                            Use use)
{
    for_each_pixel<WINDOWS_AT_ONCE>(
        input.sample, outputs_over(pooling.window, 0, input.row, pooling.output.height),
        outputs_over(pooling.window, 1, input.column, pooling.output.width),
        [&](Pixel output) {
            return fetch(pixel_index(pooling.output, output) * pooling.channels + channel);
        },
        [&](Pixel output, auto fetched) { use(cell_of(pooling.window, output, input), fetched); });
}

/* The running maxima of a window, and their argmax cells. */
template <int W> struct WindowMax {
    Vec<W> value;
    Vec<W, uint8_t> cell;
};

/* The maxima of value(x) over the window of a row of y. */
template <typename T, int W, uint32_t SIDE, typename Value>
DEVICE WindowMax<W> window_max(const Pooling &pooling, const void *x, uint32_t row,
                               uint32_t channel, Value value)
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
    for_each_cell<T, W, SIDE>(pooling, x, output, channel, [&](uint32_t cell, Vec<W> input) {
        Vec<W> rival = value(input);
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
    struct Choice {
        Stored<T, W> dy;
        Vec<(W + 3) / 4, uint32_t> cells; /* in words, or each would take a register */
    };
    auto fetch = [&](uint32_t index) {
        if constexpr (W == 1)
            return Choice{load_stored<T, W>(dy, index), {{argmax[index]}}};
        else
            return Choice{load_stored<T, W>(dy, index),
                          load<W / 4>(reinterpret_cast<const uint32_t *>(argmax + index))};
    };
    auto add = [&](uint32_t cell, const Choice &choice) {
        Vec<W> terms = to_float<T, W>(choice.dy);
        for (int i = 0; i < W; i++)
            if ((choice.cells.at[i / 4] >> i % 4 * 8 & 0xff) == cell)
                sum.at[i] += terms.at[i];
    };
    for_each_window(pooling, pixel_at(pooling.input, row), channel, fetch, add);
    return sum;
}
