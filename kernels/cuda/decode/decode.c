#include "kernels/cuda/decode/decode.h"

#include "kernels/cuda/runtime/launch_context.h"
#include "kernels/decode.h"

_Static_assert((int)BLOCK_KEYS == KEY_BLOCK, "the kernels keep the cache's layout");

/* Two vectors fill a sector of memory. More are read faster, but leave fewer blocks. */
static uint32_t lanes_for(int64_t vectors)
{
    enum { ENOUGH_BLOCKS = 128, VECTORS_PER_LINE = 8 };
    uint32_t lanes = 2;
    while (lanes < VECTORS_PER_LINE && vectors / lanes >= 2 * (int64_t)ENOUGH_BLOCKS)
        lanes *= 2;
    return lanes;
}

bool cuda_matvec_kernel(LaunchContext *context, const Call *call, Error *err)
{
    const MatmulParameters *parameters = call->parameters;
    Shape w = call->in[1].shape;
    VectorFormat format = vector_format(w.type, shape_columns(w));
    MatvecArguments a = {
        .y = call->out[0].data,
        .x = call->in[0].data,
        .w = call->in[1].data,
        .addend = call->in[2].data,
        .alpha = parameters->alpha != 0 ? parameters->alpha : 1,
        .inputs = shape_elements(call->in[0].shape),
        .outputs = shape_elements(call->out[0].shape),
    };
    if (parameters->transpose_b)
        return launch_variant(context, "matvec_rows", format, blocks_for_warps(a.outputs), &a, err);
    int64_t vectors = a.outputs / format.width;
    a.lanes = lanes_for(vectors);
    return launch_variant(context, "matvec_columns", format, divide_up(vectors, a.lanes), &a, err);
}

bool cuda_cache_store_kernel(LaunchContext *context, const Call *call, Error *err)
{
    const int64_t *dims = call->out[1].shape.dims;
    CacheSource from = cache_source(call);
    CacheStoreArguments a = {
        .keys = call->out[0].data,
        .values = call->out[1].data,
        .k = from.k,
        .v = from.v,
        .positions = call->in[3].data,
        .stride = from.stride,
        .width = dims[0] * dims[2],
        .count = call->in[3].shape.dims[0] * dims[0] * dims[2],
        .length = dims[1],
        .size = dims[2],
    };
    return launch_kernel(context, "cache_store_kernel", blocks_for(a.count), &a, err);
}

/* The grid covers the whole cache and the device reads the position, so that one CUDA graph serves
 * every step. */
bool cuda_cached_attention_kernel(LaunchContext *context, const Call *call, Error *err)
{
    const int64_t *dims = call->in[2].shape.dims;
    int64_t width = shape_columns(call->out[0].shape);
    CachedAttentionArguments a = {
        .y = call->out[0].data,
        .q = call->in[0].data,
        .keys = call->in[1].data,
        .values = call->in[2].data,
        .position = call->in[3].data,
        .heads = width / dims[2],
        .group = width / dims[2] / dims[0],
        .chunks = blocks_for(dims[1]),
        .length = dims[1],
        .size = dims[2],
        .scale = 1 / sqrtf((float)dims[2]),
    };
    int64_t blocks = (int64_t)a.heads * a.chunks;
    a.partials = launch_scratch(context, sizeof(float) * blocks * a.size);
    a.softmax = launch_scratch(context, sizeof(float) * blocks * 2);
    return launch_kernel(context, "cached_attention_kernel", blocks, &a, err) &&
           launch_kernel(context, "cached_attention_merge_kernel", blocks_for(width), &a, err);
}
