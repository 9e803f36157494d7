/* Parts of the image families, which have torchvision's structure, names and initializers, and
 * timm's names as their key map. Like the builder's layers, they return NULL after a failure. */
#pragma once

#include "model/builder.h"

extern const char *const convnet_other_heads[];

/* A convolution without bias, padded by half its kernel, then BatchNorm and an activation. */
typedef struct ConvUnit {
    Scope conv;
    Scope norm;
    int64_t channels;
    int kernel;
    int stride;
    bool depthwise;
    Activation activation;
} ConvUnit;

Value *conv_unit(Builder *builder, Value *x, ConvUnit unit, double momentum);

/* `scope` with a suffix on each of its two names. */
Scope scope_append(Arena *arena, Scope scope, const char *name, const char *mapped_name);

/* activation(y + shortcut), as the plan's row for a block. */
Value *convnet_residual(Builder *builder, Scope block, Value *y, Value *shortcut,
                        Activation activation);

/* Global average pooling, dropout and the linear head. A NULL initializer is PyTorch's default. */
Value *convnet_head(Builder *builder, Value *x, double dropout, const Initializer *initializer);
