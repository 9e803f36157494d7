#include "cli/export/onnx/file.h"

#include "model/io/state_dict.h"

#include <stdlib.h>

/* The numbers of the fields in onnx.proto. */
enum {
    MODEL_IR_VERSION = 1,
    MODEL_PRODUCER_NAME = 2,
    MODEL_GRAPH = 7,
    MODEL_OPSET_IMPORT = 8,
    MODEL_METADATA = 14,
};
enum { OPSET_VERSION = 2 };
enum { ENTRY_KEY = 1, ENTRY_VALUE };
enum { GRAPH_NODE = 1, GRAPH_NAME, GRAPH_INITIALIZER = 5, GRAPH_INPUT = 11, GRAPH_OUTPUT };
enum { NODE_INPUT = 1, NODE_OUTPUT, NODE_NAME, NODE_OP_TYPE, NODE_ATTRIBUTE };
enum { ATTRIBUTE_NAME = 1, ATTRIBUTE_TYPE = 20 };
enum { TENSOR_DIMS = 1, TENSOR_DATA_TYPE, TENSOR_NAME = 8, TENSOR_RAW_DATA };
enum { VALUE_INFO_NAME = 1, VALUE_INFO_TYPE };
enum { TYPE_TENSOR = 1 };
enum { TENSOR_TYPE_ELEMENT = 1, TENSOR_TYPE_SHAPE };
enum { SHAPE_DIMENSION = 1 };
enum { DIMENSION_VALUE = 1, DIMENSION_PARAM };

enum { IR_VERSION = 9 }; /* the oldest that has ONNX_OPSET */
enum { DATA_TYPE_FLOAT = 1 };

OnnxModel onnx_start(Arena *arena)
{
    OnnxModel onnx = {arena, "", .model.arena = arena, .graph.arena = arena};
    protobuf_integer(&onnx.model, MODEL_IR_VERSION, IR_VERSION);
    protobuf_string(&onnx.model, MODEL_PRODUCER_NAME, "lockstep");
    Protobuf opset = {.arena = arena};
    protobuf_integer(&opset, OPSET_VERSION, ONNX_OPSET);
    protobuf_message(&onnx.model, MODEL_OPSET_IMPORT, &opset);
    protobuf_string(&onnx.graph, GRAPH_NAME, "model");
    return onnx;
}

static void put_attribute(Protobuf *node, const OnnxAttribute *attribute)
{
    Protobuf message = {.arena = node->arena};
    protobuf_string(&message, ATTRIBUTE_NAME, attribute->name);
    protobuf_integer(&message, ATTRIBUTE_TYPE, attribute->type);
    /* The field that holds the value is numbered one above its type. */
    int field = (int)attribute->type + 1;
    if (attribute->text)
        protobuf_string(&message, field, attribute->text);
    for (int i = 0; i < attribute->count; i++) {
        if (attribute->reals)
            protobuf_float(&message, field, attribute->reals[i]);
        else
            protobuf_integer(&message, field, attribute->integers[i]);
    }
    protobuf_message(node, NODE_ATTRIBUTE, &message);
}

const char *onnx_node(OnnxModel *onnx, OnnxNode node)
{
    const char *name =
        arena_format(onnx->arena, "/%s/%s_%d", onnx->scope, node.type, onnx->node_count++);
    const char *out = node.out ? node.out : name;
    ScratchArena arena = {0};
    Protobuf message = {.arena = &arena};
    for (int i = 0; i < COUNT_OF(node.in) && node.in[i]; i++)
        protobuf_string(&message, NODE_INPUT, node.in[i]);
    protobuf_string(&message, NODE_OUTPUT, out);
    protobuf_string(&message, NODE_NAME, name);
    protobuf_string(&message, NODE_OP_TYPE, node.type);
    for (int i = 0; i < COUNT_OF(node.attributes) && node.attributes[i].name; i++)
        put_attribute(&message, &node.attributes[i]);
    protobuf_message(&onnx->graph, GRAPH_NODE, &message);
    return out;
}

const char *onnx_binary(OnnxModel *onnx, const char *type, const char *a, const char *b)
{
    return onnx_node(onnx, (OnnxNode){type, .in = {a, b}});
}

static const char *constant(OnnxModel *onnx, OnnxAttribute value)
{
    return onnx_node(onnx, (OnnxNode){"Constant", .attributes = {value}});
}

const char *onnx_scalar(OnnxModel *onnx, float value)
{
    return constant(onnx, ONNX_FLOAT("value_float", value));
}

const char *onnx_floats(OnnxModel *onnx, const float *values, int count)
{
    return constant(onnx,
                    (OnnxAttribute){"value_floats", ATTRIBUTE_FLOATS, count, .reals = values});
}

static OnnxAttribute integer_list(const char *name, const int64_t *values, int count)
{
    OnnxAttribute list = {name, ATTRIBUTE_INTS, .count = count};
    memcpy(list.integers, values, count * sizeof *values);
    return list;
}

const char *onnx_integers(OnnxModel *onnx, const int64_t *values, int count)
{
    return constant(onnx, integer_list("value_ints", values, count));
}

const char *onnx_transpose(OnnxModel *onnx, const char *x, const int64_t *axes, int rank)
{
    OnnxNode transpose = {"Transpose", {x}, .attributes = {integer_list("perm", axes, rank)}};
    return onnx_node(onnx, transpose);
}

const char *onnx_slice(OnnxModel *onnx, const char *x, int axis, Range range)
{
    OnnxNode slice = {"Slice", .in = {x}};
    slice.in[1] = ONNX_INTEGERS(onnx, range.first);
    slice.in[2] = ONNX_INTEGERS(onnx, range.first + range.count);
    slice.in[3] = ONNX_INTEGERS(onnx, axis);
    return onnx_node(onnx, slice);
}

const char *onnx_initializer(OnnxModel *onnx, OnnxInitializer initializer)
{
    for (int i = 0; i < onnx->initializer_count; i++)
        if (onnx->initializers[i].values == initializer.values)
            return onnx->initializers[i].name;
    ARENA_APPEND(onnx->arena, onnx->initializers, onnx->initializer_count, initializer);
    return initializer.name;
}

static void declare(OnnxModel *onnx, int field, const char *name, Shape shape)
{
    Protobuf dimensions = {.arena = onnx->arena};
    for (int axis = 0; axis < shape.rank; axis++) {
        Protobuf dimension = {.arena = onnx->arena};
        if (axis == 0)
            protobuf_string(&dimension, DIMENSION_PARAM, "batch");
        else
            protobuf_integer(&dimension, DIMENSION_VALUE, shape.dims[axis]);
        protobuf_message(&dimensions, SHAPE_DIMENSION, &dimension);
    }
    Protobuf tensor = {.arena = onnx->arena};
    protobuf_integer(&tensor, TENSOR_TYPE_ELEMENT, DATA_TYPE_FLOAT);
    protobuf_message(&tensor, TENSOR_TYPE_SHAPE, &dimensions);
    Protobuf type = {.arena = onnx->arena};
    protobuf_message(&type, TYPE_TENSOR, &tensor);
    Protobuf info = {.arena = onnx->arena};
    protobuf_string(&info, VALUE_INFO_NAME, name);
    protobuf_message(&info, VALUE_INFO_TYPE, &type);
    protobuf_message(&onnx->graph, field, &info);
}

void onnx_declare_input(OnnxModel *onnx, const char *name, Shape shape)
{
    declare(onnx, GRAPH_INPUT, name, shape);
}

void onnx_declare_output(OnnxModel *onnx, const char *name, Shape shape)
{
    declare(onnx, GRAPH_OUTPUT, name, shape);
}

void onnx_add_metadata(OnnxModel *onnx, const char *key, const char *value)
{
    Protobuf entry = {.arena = onnx->arena};
    protobuf_string(&entry, ENTRY_KEY, key);
    protobuf_string(&entry, ENTRY_VALUE, value);
    protobuf_message(&onnx->model, MODEL_METADATA, &entry);
}

bool onnx_check_size(int64_t bytes, Error *err)
{
    return bytes <= INT32_MAX ||
           refuse(err,
                  "its %s are past the limit of %d bytes for an ONNX file; leave out --for, to "
                  "export safetensors",
                  bytes_text(bytes).text, INT32_MAX);
}

/* An initializer as a field of the graph, up to its values. */
static Protobuf initializer_header(Arena *arena, const OnnxInitializer *initializer)
{
    Shape shape = state_dict_shape(initializer->shape);
    Protobuf tensor = {.arena = arena};
    for (int axis = 0; axis < shape.rank; axis++)
        protobuf_integer(&tensor, TENSOR_DIMS, shape.dims[axis]);
    protobuf_integer(&tensor, TENSOR_DATA_TYPE, DATA_TYPE_FLOAT);
    protobuf_string(&tensor, TENSOR_NAME, initializer->name);
    protobuf_begin_bytes(&tensor, TENSOR_RAW_DATA, shape_bytes(shape));
    Protobuf header = {.arena = arena};
    protobuf_begin_message(&header, GRAPH_INITIALIZER, &tensor, shape_bytes(shape));
    return header;
}

static bool write_initializer(FILE *file, Arena *arena, const OnnxInitializer *initializer)
{
    Shape shape = state_dict_shape(initializer->shape);
    float *values = malloc(shape_bytes(shape));
    if (!values)
        return false;
    state_dict_convert(values, initializer->values, shape, true);
    Protobuf header = initializer_header(arena, initializer);
    bool written = fwrite(header.bytes, header.size, 1, file) == 1 &&
                   fwrite(values, shape_bytes(shape), 1, file) == 1;
    free(values);
    return written;
}

static bool fill(FILE *file, void *context)
{
    const OnnxModel *onnx = context;
    bool written = fwrite(onnx->model.bytes, onnx->model.size, 1, file) == 1;
    for (int i = 0; written && i < onnx->initializer_count; i++)
        written = write_initializer(file, onnx->arena, &onnx->initializers[i]);
    return written;
}

/* The graph ends the model and the initializers end the graph, so they are written one by one. */
bool onnx_save(OnnxModel *onnx, const char *path, Error *err)
{
    size_t following = 0;
    for (int i = 0; i < onnx->initializer_count; i++) {
        following += initializer_header(onnx->arena, &onnx->initializers[i]).size;
        following += shape_bytes(onnx->initializers[i].shape);
    }
    protobuf_begin_message(&onnx->model, MODEL_GRAPH, &onnx->graph, following);
    return onnx_check_size((int64_t)(onnx->model.size + following), err) &&
           file_replace_by(path, fill, onnx, err);
}
