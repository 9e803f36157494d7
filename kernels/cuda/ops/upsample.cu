/* A thread computes one vector of the result. Rows are counted through all samples. */
#include "kernels/cuda/common/device.cuh"
#include "kernels/cuda/ops/upsample.h"

VECTOR_KERNEL(upsample, UpsampleArguments)
{
    uint32_t first = thread_index() * W;
    if (first >= a.count)
        return;
    uint32_t block = first / a.channels / a.scale_w;
    uint32_t pixel = block / a.columns / a.scale_h * a.columns + block % a.columns;
    store_stored<T, W>(a.to, first,
                       load_stored<T, W>(a.from, pixel * a.channels + first % a.channels));
}

VECTOR_KERNEL(upsample_gradient, UpsampleArguments)
{
    uint32_t first = thread_index() * W;
    if (first >= a.count)
        return;
    uint32_t pixel = first / a.channels;
    uint32_t corner = (pixel / a.columns * a.scale_h * a.columns + pixel % a.columns) * a.scale_w;
    Vec<W> sum = {};
    for (uint32_t i = 0; i < a.scale_h; i++) {
        for (uint32_t j = 0; j < a.scale_w; j++) {
            uint32_t copy = corner + i * a.columns * a.scale_w + j;
            sum = vec_add(sum, load_as<T, W>(a.from, copy * a.channels + first % a.channels));
        }
    }
    store_as<T>(a.to, first, sum);
}
