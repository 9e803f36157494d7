/* Parts of the convolutional families. Each has the structure, names and initializers of
 * torchvision with timm's names as its key map, or else timm's alone. Like the builder's layers,
 * they return NULL after a failure. */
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
    int64_t groups; /* 0 counts as 1 */
    Activation activation;
    bool fan_out_is_per_group; /* as TensorFlow has it; PyTorch counts all the output channels */
} ConvUnit;

Value *conv_unit(Builder *builder, Value *x, ConvUnit unit, double momentum);

/* `scope` with a suffix on each of its two names. */
Scope scope_append(Arena *arena, Scope scope, const char *name, const char *mapped_name);

/* activation(y + shortcut), as the plan's row for a block. */
Value *convnet_residual(Builder *builder, Scope block, Value *y, Value *shortcut,
                        Activation activation);

/* [samples, height, width, channels] -> [samples, 1, 1, channels] */
Value *convnet_global_pool(Builder *builder, Value *x);

/* Dropout and the linear head, on a pooled x. A NULL initializer is PyTorch's default. */
Value *convnet_classifier(Builder *builder, Value *x, double dropout,
                          const Initializer *initializer);

/* Those two. */
Value *convnet_head(Builder *builder, Value *x, double dropout, const Initializer *initializer);

/* How many of BLOCKS.0.TENSOR, BLOCKS.1.TENSOR and so on a file has. */
int64_t convnet_count_blocks(const Safetensors *stored, const char *blocks, const char *tensor);
