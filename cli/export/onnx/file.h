/* A model in ONNX's own terms, and its file. All but the initializers' values is encoded as it is
 * added. Tensors are known by name, and are float32 unless they hold sizes or indices. */
#pragma once

#include "base/protobuf.h"
#include "base/shape.h"

enum { ONNX_OPSET = 20 };

/* The numbers are those of AttributeProto.AttributeType. */
typedef enum OnnxAttributeType {
    ATTRIBUTE_FLOAT = 1,
    ATTRIBUTE_INT = 2,
    ATTRIBUTE_STRING = 3,
    ATTRIBUTE_FLOATS = 6,
    ATTRIBUTE_INTS = 7,
} OnnxAttributeType;

typedef struct OnnxAttribute {
    const char *name;
    OnnxAttributeType type;
    int count; /* of `integers` or `reals` */
    int64_t integers[MAX_RANK];
    const float *reals;
    const char *text;
} OnnxAttribute;

#define ONNX_INT(name, value) ((OnnxAttribute){name, ATTRIBUTE_INT, 1, .integers = {value}})
#define ONNX_INTS(name, ...)                                                     \
    ((OnnxAttribute){name, ATTRIBUTE_INTS, COUNT_OF(((int64_t[]){__VA_ARGS__})), \
                     .integers = {__VA_ARGS__}})
#define ONNX_FLOAT(name, value) \
    ((OnnxAttribute){name, ATTRIBUTE_FLOAT, 1, .reals = &(float){value}})
#define ONNX_STRING(name, value) ((OnnxAttribute){name, ATTRIBUTE_STRING, .text = (value)})

/* Both lists end at the first without a name. An input that is skipped is "". */
typedef struct OnnxNode {
    const char *type;
    const char *in[5];
    OnnxAttribute attributes[6];
    const char *out; /* NULL for a new name */
} OnnxNode;

typedef struct OnnxInitializer {
    const char *name;
    Shape shape; /* as in memory; one of rank 4 is written channels first, as in a state dict */
    const float *values;
} OnnxInitializer;

typedef struct OnnxModel {
    Arena *arena;
    const char *scope; /* the layer that new nodes are named after */
    Protobuf model, graph;
    int node_count;
    OnnxInitializer *initializers;
    int initializer_count;
} OnnxModel;

OnnxModel onnx_start(Arena *arena);

/* These give the name of the result. */
const char *onnx_node(OnnxModel *onnx, OnnxNode node);
const char *onnx_binary(OnnxModel *onnx, const char *type, const char *a, const char *b);
const char *onnx_slice(OnnxModel *onnx, const char *x, int axis, Range range);
const char *onnx_transpose(OnnxModel *onnx, const char *x, const int64_t *axes, int rank);
const char *onnx_scalar(OnnxModel *onnx, float value);
const char *onnx_floats(OnnxModel *onnx, const float *values, int count);
const char *onnx_integers(OnnxModel *onnx, const int64_t *values, int count);
/* The values are read only when the model is saved, and are stored once however often they are
 * added. */
const char *onnx_initializer(OnnxModel *onnx, OnnxInitializer initializer);

#define ONNX_INTEGERS(onnx, ...) \
    onnx_integers(onnx, (int64_t[]){__VA_ARGS__}, COUNT_OF(((int64_t[]){__VA_ARGS__})))

/* The first dimension is left free. */
void onnx_declare_input(OnnxModel *onnx, const char *name, Shape shape);
void onnx_declare_output(OnnxModel *onnx, const char *name, Shape shape);

void onnx_add_metadata(OnnxModel *onnx, const char *key, const char *value);

/* Refuses a model of more bytes than a protocol buffer can have. */
bool onnx_check_size(int64_t bytes, Error *err);
bool onnx_save(OnnxModel *onnx, const char *path, Error *err);
