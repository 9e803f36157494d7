/* The kernels of kernels/general.h. Except in a sum, a thread computes one vector of y. */
#include "kernels/cuda/common/tiling.cuh"
#include "kernels/cuda/ops/general.h"

/* Starts a function template over the vector width W, and instantiates a kernel for each. */
#define ANY_TYPE_KERNEL(name, Arguments)                   \
    template <int W> DEVICE void name(const Arguments &a); \
    CUDA_KERNEL(name##_scalar, Arguments)                  \
    {                                                      \
        name<1>(a);                                        \
    }                                                      \
    CUDA_KERNEL(name##_vector, Arguments)                  \
    {                                                      \
        name<ANY_TYPE_WIDTH>(a);                           \
    }                                                      \
    template <int W> DEVICE void name(const Arguments &a)

template <int W> DEVICE Vec<W> any_load(AnyTensor tensor, uint32_t index)
{
    return load_typed<W>(tensor.type, tensor.data, index);
}

DEVICE void any_prefetch(AnyTensor tensor, uint32_t index)
{
    if (tensor.data)
        with_type(tensor.type, [&](auto element) {
            prefetch(static_cast<decltype(element) *>(tensor.data) + index);
        });
}

template <int W> DEVICE void any_store(AnyTensor tensor, uint32_t index, Vec<W> values)
{
    store_typed(tensor.type, tensor.data, index, values);
}

template <int W> DEVICE Vec<W> load_broadcast(AnyTensor tensor, uint32_t index, bool stretches)
{
    if (!stretches)
        return any_load<W>(tensor, index);
    return vec_of<W>(any_load<1>(tensor, index).at[0]);
}

ANY_TYPE_KERNEL(broadcast, BroadcastArguments)
{
    uint32_t first = thread_index() * W;
    if (first >= a.count)
        return;
    uint32_t offsets[2] = {};
    uint32_t rest = first;
    UNROLLED
    for (int axis = MAX_RANK - 1; axis >= 0; axis--) {
        if (a.broadcast.dims[axis] == 1)
            continue;
        uint32_t index = rest % a.broadcast.dims[axis];
        rest /= a.broadcast.dims[axis];
        offsets[0] += index * a.broadcast.strides[0][axis];
        offsets[1] += index * a.broadcast.strides[1][axis];
    }
    Vec<W> u = load_broadcast<W>(a.operands[0], offsets[0], !a.broadcast.strides[0][MAX_RANK - 1]);
    Vec<W> v = load_broadcast<W>(a.operands[1], offsets[1], !a.broadcast.strides[1][MAX_RANK - 1]);
    Vec<W> y = a.multiplies ? vec_multiply(u, v) : vec_add(u, v);
    if (a.addend.data)
        y = vec_add(y, any_load<W>(a.addend, first));
    any_store(a.y, first, y);
}

/* The two stages of tiling.h. One slice needs no second. */
ANY_TYPE_KERNEL(sum_axis, SumAxisArguments)
{
    Tile tile = tile_of_thread(a.tiling);
    Vec<W> sum = {};
    for (uint32_t i = 0; i < tile.count; i++) {
        if (i + PREFETCH_ROWS < tile.count) {
            uint32_t later = tile_index(a.tiling, tile, tile_row(tile, i + PREFETCH_ROWS));
            any_prefetch(a.x, later);
            any_prefetch(a.factor, later);
        }
        uint32_t index = tile_index(a.tiling, tile, tile_row(tile, i));
        Vec<W> terms = any_load<W>(a.x, index);
        if (a.factor.data)
            terms = vec_multiply(terms, any_load<W>(a.factor, index));
        sum = vec_add(sum, terms);
    }
    sum = tile_sum(a.tiling, sum);
    if (a.tiling.slices > 1) {
        for (int i = 0; i < W; i++)
            partial_store(a.partials, a.tiling, tile, 0, i, sum.at[i]);
    } else if (tile.is_leader) {
        for (int i = 0; i < W; i++)
            sum.at[i] /= a.divisor;
        any_store(a.y, tile_index(a.tiling, tile, tile.group), sum);
    }
}

CUDA_KERNEL(sum_axis_total_kernel, SumAxisArguments)
{
    uint32_t index = warp_index();
    if (index >= a.tiling.groups * a.tiling.channels)
        return;
    double total = warp_total(a.partials + (size_t)index * a.tiling.slices, a.tiling.slices);
    if (is_lane_zero())
        any_store(a.y, index, vec_of<1>((float)total / a.divisor));
}

ANY_TYPE_KERNEL(splice, SpliceArguments)
{
    uint32_t first = thread_index() * W;
    if (first >= a.count)
        return;
    uint32_t row = first / a.splice.columns;
    int32_t column = (int32_t)(first % a.splice.columns);
    AnyTensor source = {};
    uint32_t index = 0;
    UNROLLED
    for (int i = 0; i < SPLICE_PARTS; i++) {
        SplicePart part = a.splice.parts[i];
        if (i < a.splice.part_count && column >= part.to && column - part.to < part.count) {
            source = a.inputs[i];
            index = row % a.rows[i] * part.columns + part.from + (column - part.to);
        }
    }
    if (!source.data && a.addend.data == a.y.data)
        return;
    Vec<W> y = source.data ? any_load<W>(source, index) : Vec<W>{};
    if (a.addend.data) {
        Vec<W> addend = any_load<W>(a.addend, first);
        y = source.data ? vec_add(y, addend) : addend;
    }
    any_store(a.y, first, y);
}
