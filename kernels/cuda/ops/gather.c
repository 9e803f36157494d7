#include "kernels/cuda/ops/gather.h"

#include "kernels/cuda/runtime/launch_context.h"
#include "kernels/sequence.h"

static bool launch_gather(LaunchContext *context, Tensor y, Tensor embedding, const int32_t *rows,
                          const void *base, Error *err)
{
    GatherArguments a = {
        .y = y.data,
        .embedding = embedding.data,
        .rows = rows,
        .base = base,
        .count = shape_elements(y.shape),
        .columns = shape_columns(y.shape),
        .embedding_type = embedding.shape.type,
    };
    return launch_elementwise(context, "gather", vector_format(y.shape.type, a.columns), a.count,
                              &a, err);
}

bool cuda_gather_kernel(LaunchContext *context, const Call *call, Error *err)
{
    return launch_gather(context, call->out[0], call->in[0], call->in[1].data, call->in[2].data,
                         err);
}

bool cuda_scatter_kernel(LaunchContext *context, const Call *call, Error *err)
{
    const ScatterParameters *parameters = call->parameters;
    const void *base = call->in[2].data;
    if (base != call->out[0].data &&
        !launch_gather(context, call->out[0], (Tensor){0}, NULL, base, err))
        return false;

    Shape dy = call->in[0].shape;
    int64_t columns = shape_columns(dy);
    int64_t keys = round_up(shape_rows(dy) + 1, SORT_CHUNK);
    int64_t pieces = divide_up(shape_rows(dy), SCATTER_PIECE);
    VectorFormat format = vector_format(dy.type, columns);
    ScatterArguments a = {
        .dembedding = call->out[0].data,
        .dy = call->in[0].data,
        .rows = call->in[1].data,
        .fixed_row = parameters->fixed_row,
        .row_count = shape_rows(dy),
        .key_count = keys,
        .columns = columns,
        .column_tiles = divide_up(columns / format.width, SCATTER_LANES),
    };
    a.chunks = launch_scratch(context, sizeof(uint64_t) * keys);
    a.keys = launch_scratch(context, sizeof(uint64_t) * keys);
    a.partials = launch_scratch(context, sizeof(float) * pieces * 2 * columns);
    if (!launch_kernel(context, "scatter_sort_kernel", blocks_for(keys), &a, err))
        return false;
    if (!launch_kernel(context, "scatter_merge_kernel", blocks_for(keys), &a, err))
        return false;
    if (!launch_elementwise(context, "scatter_runs", format, shape_elements(dy), &a, err))
        return false;
    return launch_variant(context, "scatter_pieces", format, (pieces - 1) * a.column_tiles, &a,
                          err);
}
