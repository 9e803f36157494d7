/* LoRA (Hu et al., 2021), with peft's names and initializers: a linear layer's weight W is frozen,
 * and the layer computes x W' + scale * dropout(x) A' B'. Only A, B and a classifier's head train.
 */
#pragma once

#include "model/builder.h"

extern const Section lora_section;

/* Gives a stated model.lora its defaults, and refuses what does not go with it. */
bool lora_resolve(ModelSettings *settings, Error *err);

/* Whether the builder's next weight is part of the frozen base. */
bool lora_freezes_next(const Builder *builder);

/* Follows the declaration of a linear layer's weight. If the layer is a target, this declares its A
 * and B, and returns their term for x [rows, inputs]. Otherwise it returns NULL. */
Value *lora_adapt(Builder *builder, Value *x, int64_t features, bool is_transposed);

/* Refuses targets that name nothing. */
bool lora_check(const Model *model, const LoraSettings *settings, Error *err);
