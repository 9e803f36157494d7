#include "cli/export/onnx/values.h"

#include <assert.h>

int axis_in_order(int axis, int rank, ChannelOrder order)
{
    if (order == CHANNELS_LAST || axis == 0)
        return axis;
    return axis == rank - 1 ? 1 : axis + 1;
}

Shape shape_in_order(Shape shape, ChannelOrder order)
{
    Shape result = shape;
    for (int axis = 0; axis < shape.rank; axis++)
        result.dims[axis_in_order(axis, shape.rank, order)] = shape.dims[axis];
    return result;
}

ChannelOrder onnx_order_of(const Translation *translation, const Value *value)
{
    if (value->producer)
        return translation->values[value->id].order;
    return value->shape.rank == 4 ? CHANNELS_FIRST : CHANNELS_LAST;
}

bool onnx_is_batched(const Translation *translation, const Value *value)
{
    return translation->values[value->id].is_batched;
}

void onnx_define(Translation *translation, const Value *value, ChannelOrder order, const char *name)
{
    OnnxValue *defined = &translation->values[value->id];
    defined->order = order;
    defined->names[order] = name;
    if (value->shape.rank <= 2)
        defined->names[!order] = name;
}

void onnx_compute(Translation *translation, const Value *value, ChannelOrder order, OnnxNode node)
{
    onnx_define(translation, value, order, onnx_node(translation->onnx, node));
}

void onnx_reshape(Translation *translation, const Value *value, ChannelOrder order,
                  const char *source)
{
    Shape shape = shape_in_order(value->shape, order);
    if (onnx_is_batched(translation, value))
        shape.dims[0] = -1;
    const char *dims = onnx_integers(translation->onnx, shape.dims, shape.rank);
    onnx_compute(translation, value, order, (OnnxNode){"Reshape", .in = {source, dims}});
}

/* From the other order to this one. */
static const char *transpose(OnnxModel *onnx, const char *name, int rank, ChannelOrder order)
{
    int64_t axes[MAX_RANK];
    for (int axis = 0; axis < rank; axis++)
        axes[axis_in_order(axis, rank, order)] = axis_in_order(axis, rank, !order);
    return onnx_transpose(onnx, name, axes, rank);
}

static void define_initializer(Translation *translation, const Value *value)
{
    const float *const regions[REGION_COUNT] = {
        [REGION_CONSTANTS] = translation->model->constants,
        [REGION_FROZEN] = translation->snapshot->frozen,
        [REGION_WEIGHTS] = translation->snapshot->weights,
    };
    assert(regions[value->region]);
    const float *values = regions[value->region] + value->offset / sizeof(float);
    onnx_initializer(translation->onnx, (OnnxInitializer){value->name, value->shape, values});
    onnx_define(translation, value, onnx_order_of(translation, value), value->name);
}

const char *onnx_read(Translation *translation, const Value *value, ChannelOrder order)
{
    const char **names = translation->values[value->id].names;
    if (!names[order] && !names[!order])
        define_initializer(translation, value);
    if (!names[order])
        names[order] = transpose(translation->onnx, names[!order], value->shape.rank, order);
    return names[order];
}

const char *onnx_read_broadcast(Translation *translation, const Value *value, int rank,
                                ChannelOrder order)
{
    if (value->shape.rank == rank || order == CHANNELS_LAST)
        return onnx_read(translation, value, order);
    OnnxModel *onnx = translation->onnx;
    const char *name = onnx_read(translation, value, CHANNELS_LAST);
    const char *leading = onnx_integers(onnx, (int64_t[]){0, 1, 2}, rank - value->shape.rank);
    return transpose(onnx, onnx_binary(onnx, "Unsqueeze", name, leading), rank, order);
}
