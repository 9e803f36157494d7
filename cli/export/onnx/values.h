/* The ONNX tensors that stand for a graph's values. Ours are channels-last, and ONNX convolves
 * channels-first. So a value stays in the layout that it was computed in, and is transposed, once,
 * only if an operator reads it in the other. */
#pragma once

#include "cli/export/onnx/file.h"
#include "model/io/snapshot.h"

typedef enum ChannelOrder { CHANNELS_LAST, CHANNELS_FIRST } ChannelOrder;

typedef struct OnnxValue {
    const char *names[2]; /* by ChannelOrder; NULL until there is such a tensor */
    ChannelOrder order;   /* as it was computed */
    bool is_batched;      /* its first dimension grows with the batch */
} OnnxValue;

typedef struct Translation {
    OnnxModel *onnx;
    const Model *model;
    const Snapshot *snapshot;
    OnnxValue *values;  /* by Value.id */
    const int *readers; /* likewise */
    const Node *next;   /* after the node that is being translated */
} Translation;

Shape shape_in_order(Shape shape, ChannelOrder order);
int axis_in_order(int axis, int rank, ChannelOrder order);

ChannelOrder onnx_order_of(const Translation *translation, const Value *value);
bool onnx_is_batched(const Translation *translation, const Value *value);

/* The name of the value in this order. A weight or a constant becomes an initializer. */
const char *onnx_read(Translation *translation, const Value *value, ChannelOrder order);
/* The same, such that it broadcasts against a tensor of this rank and order. */
const char *onnx_read_broadcast(Translation *translation, const Value *value, int rank,
                                ChannelOrder order);

void onnx_define(Translation *translation, const Value *value, ChannelOrder order,
                 const char *name);
/* Defines the value as the result of a new node. */
void onnx_compute(Translation *translation, const Value *value, ChannelOrder order, OnnxNode node);
/* Defines it as the elements of `source`, which lie in this order already. */
void onnx_reshape(Translation *translation, const Value *value, ChannelOrder order,
                  const char *source);
