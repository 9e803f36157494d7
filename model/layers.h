/* `model.type: layers`: a list of layers, named as PyTorch's Sequential would name them. */
#pragma once

#include "model/builder.h"

/* A layer's table and the code that builds it. Variant.section points at one of these. */
typedef struct LayerKind {
    Section section;
    /* Gives NULL after a failure of the graph, or false after one that it has placed itself. */
    bool (*build)(Value **y, Builder *builder, Value *x, const void *settings, Error *err);
    Activation activation; /* in place of `build` */
    bool needs_image;
} LayerKind;

extern const Section *const layer_kinds[];
extern const LayerKind conv_layer, linear_layer, batch_norm_layer, group_norm_layer,
    layer_norm_layer, relu_layer, relu6_layer, gelu_layer, silu_layer, max_pool_layer,
    avg_pool_layer, global_avg_pool_layer, dropout_layer, flatten_layer;

/* Builds the recipe's list on `x`, and gives the logits. */
bool layers_build(Value **logits, Builder *builder, Value *x, Error *err);
