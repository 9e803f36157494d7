/* Parts of the image families, which have torchvision's structure, names and initializers, and
 * timm's names as their key map. Like the builder's layers, they return NULL after a failure. */
#pragma once

#include "model/builder.h"
#include "model/io/pretrained.h"

extern const char *const convnet_other_heads[];

/* The members of a Family that all of these have alike. `recipe` completes its example. */
#define CONVNET_FAMILY(recipe)                                                                   \
    .input = INPUT_IMAGES, .default_task = "classification", .other_heads = convnet_other_heads, \
    .read_pretrained = pretrained_read, .example_is_large = true,                                \
    .example = "data: {format: synthetic, size: 32, classes: 3, samples: 12, valid: 25%,\n"      \
               "  normalize: {mean: 0.5, std: 0.25}}\n"                                          \
               "batch: {global: 4}\n" recipe

/* The batch's normalized images: [samples, height, width, channels]. NULL after a refusal. */
Value *convnet_input(Builder *builder, Error *err);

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
