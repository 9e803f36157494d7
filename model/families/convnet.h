/* The image models that torchvision and timm share, with torchvision's structure, names and
 * starting values. Each also records timm's names. Like the builder's layers, they give NULL after
 * a failure. */
#pragma once

#include "model/builder.h"
#include "model/io/safetensors.h"

/* The depth of the ResNet whose tensors these are. */
bool resnet_find_depth(Choice *depth, const Safetensors *stored, Error *err);
/* A width at which a MobileNetV2 or MNASNet has these tensors: `preferred` if it is one, and else
 * the roundest. 0 if there is none. */
double mobile_find_width(Choice type, const Safetensors *stored, double preferred);

/* The rest is what they have in common. */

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

Value *family_unit(Builder *builder, Value *x, ConvUnit unit, double momentum);

/* `scope` with `name` and `alias` appended to its two names. */
Scope family_scope(Builder *builder, Scope scope, const char *name, const char *alias);

/* Adds the shortcut and applies the activation, as the plan's row for a block. */
Value *family_join(Builder *builder, Scope block, Value *y, Value *shortcut, Activation activation);

/* Global pooling, the recipe's dropout if the family has one, and the linear head. */
Value *family_head(Builder *builder, Value *x, Scope head);

/* `channels` times the width, to a multiple of 8 that loses at most a tenth. */
int64_t family_scaled(double width, int64_t channels);

/* PyTorch's kaiming_normal_ with mode="fan_out". */
Initializer family_filter_start(Shape filter);
