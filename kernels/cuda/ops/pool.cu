/* A thread computes one vector of the result. Gradients gather from the windows that cover their
 * pixel, in a fixed order, where scattering would need atomics. */
#include "kernels/cuda/ops/pool.cuh"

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

template <int W> DEVICE Vec<W> divide_by_area(Vec<W> sum, const Window &window)
{
    for (int i = 0; i < W; i++)
        sum.at[i] /= (float)window.size[0] * (float)window.size[1];
    return sum;
}

template <typename T, int W> DEVICE void pool_vector(const PoolArguments &a, bool averages)
{
    uint32_t first = thread_index() * W;
    if (first >= a.count)
        return;
    const T *x = static_cast<const T *>(a.from) + first % a.channels;
    Pixel output = pixel_at(a.output, first / a.channels);
    PoolInterval rows = inputs_under(a.window, 0, output.row, a.input.height);
    PoolInterval columns = inputs_under(a.window, 1, output.column, a.input.width);

    Pixel input = {output.sample, rows.first, columns.first};
    WindowMax<W> best = window_max_start<W>(cell_of(a.window, output, input));
    Vec<W> sum = {};
    for (; input.row < rows.end; input.row++) {
        for (input.column = columns.first; input.column < columns.end; input.column++) {
            Vec<W> value = load_as<T, W>(x, pixel_index(a.input, input) * a.channels);
            window_max_update(best, value, cell_of(a.window, output, input));
            sum = vec_add(sum, value);
        }
    }
    /* `averages` is a constant in each kernel, so the other result costs nothing. */
    if (averages)
        store_as<T>(a.to, first, divide_by_area(sum, a.window));
    else
        window_max_store<T>(a.to, a.argmax, first, best);
}

VECTOR_KERNEL(max_pool, PoolArguments)
{
    pool_vector<T, W>(a, false);
}

VECTOR_KERNEL(avg_pool, PoolArguments)
{
    pool_vector<T, W>(a, true);
}

template <typename T, int W> DEVICE void pool_gradient_vector(const PoolArguments &a, bool averages)
{
    uint32_t first = thread_index() * W;
    if (first >= a.count)
        return;
    uint32_t channel = first % a.channels;
    Pixel input = pixel_at(a.input, first / a.channels);
    PoolInterval rows = outputs_over(a.window, 0, input.row, a.output.height);
    PoolInterval columns = outputs_over(a.window, 1, input.column, a.output.width);

    Vec<W> sum = {};
    for (Pixel output = {input.sample, rows.first, 0}; output.row < rows.end; output.row++) {
        for (output.column = columns.first; output.column < columns.end; output.column++) {
            uint32_t index = pixel_index(a.output, output) * a.channels + channel;
            Vec<W> dy = load_as<T, W>(a.from, index);
            Vec<W, uint8_t> argmax = averages ? Vec<W, uint8_t>{} : load<W>(a.argmax + index);
            for (int i = 0; i < W; i++)
                if (averages || argmax.at[i] == cell_of(a.window, output, input))
                    sum.at[i] += dy.at[i];
        }
    }
    store_as<T>(a.to, first, averages ? divide_by_area(sum, a.window) : sum);
}

VECTOR_KERNEL(max_pool_gradient, PoolArguments)
{
    pool_gradient_vector<T, W>(a, false);
}

VECTOR_KERNEL(avg_pool_gradient, PoolArguments)
{
    pool_gradient_vector<T, W>(a, true);
}
