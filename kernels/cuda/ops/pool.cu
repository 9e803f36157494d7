/* A thread computes one vector of the result. */
#include "kernels/cuda/ops/pool.cuh"

template <int W> DEVICE Vec<W> divide_by_area(Vec<W> sum, const Window &window)
{
    for (int i = 0; i < W; i++)
        sum.at[i] /= (float)window.size[0] * (float)window.size[1];
    return sum;
}

VECTOR_VARIANTS(max_pool, PoolArguments, 3, 3)
{
    uint32_t first = thread_index() * W;
    if (first >= a.count)
        return;
    WindowMax<W> best =
        window_max<T, W, CELLS_AT_ONCE>(a.pooling, a.from, first / a.pooling.channels,
                                        first % a.pooling.channels, [](Vec<W> x) { return x; });
    window_max_store<T>(a.to, a.argmax, first, best);
}

VECTOR_KERNEL(max_pool_gradient, PoolArguments)
{
    uint32_t first = thread_index() * W;
    if (first >= a.count)
        return;
    Vec<W> dx = window_max_gradient<T, W>(a.pooling, a.from, a.argmax, first / a.pooling.channels,
                                          first % a.pooling.channels);
    store_as<T>(a.to, first, dx);
}

VECTOR_KERNEL(avg_pool, PoolArguments)
{
    uint32_t first = thread_index() * W;
    if (first >= a.count)
        return;
    Vec<W> sum = {};
    auto add = [&](uint32_t, Vec<W> x) { sum = vec_add(sum, x); };
    Pixel output = pixel_at(a.pooling.output, first / a.pooling.channels);
    for_each_cell<T, W, CELLS_AT_ONCE>(a.pooling, a.from, output, first % a.pooling.channels, add);
    store_as<T>(a.to, first, divide_by_area(sum, a.pooling.window));
}

VECTOR_KERNEL(avg_pool_gradient, PoolArguments)
{
    uint32_t first = thread_index() * W;
    if (first >= a.count)
        return;
    Vec<W> sum = {};
    auto fetch = [&](uint32_t index) { return load_stored<T, W>(a.from, index); };
    auto add = [&](uint32_t, Stored<T, W> dy) { sum = vec_add(sum, to_float<T, W>(dy)); };
    Pixel input = pixel_at(a.pooling.input, first / a.pooling.channels);
    for_each_window(a.pooling, input, first % a.pooling.channels, fetch, add);
    store_as<T>(a.to, first, divide_by_area(sum, a.pooling.window));
}
