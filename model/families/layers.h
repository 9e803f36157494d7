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
    /* Optional: the layer as a recipe would apply it to a small image, giving an image. The
     * self-test trains a model of these, which reaches kernels that its other models do not. */
    const char *example;
} LayerKind;

/* The registry, in the order of the manual. Some file defines NAME_layer for each line. */
#define LAYERS(X)      \
    X(conv)            \
    X(linear)          \
    X(batch_norm)      \
    X(group_norm)      \
    X(layer_norm)      \
    X(relu)            \
    X(relu6)           \
    X(gelu)            \
    X(silu)            \
    X(max_pool)        \
    X(avg_pool)        \
    X(global_avg_pool) \
    X(upsample)        \
    X(dropout)         \
    X(flatten)

#define DECLARE(name) extern const LayerKind name##_layer;
LAYERS(DECLARE)
#undef DECLARE

/* Those, and the blocks that nest. */
extern const Section *const layer_kinds[];
