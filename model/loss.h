/* The recipe's `loss` section, and the end of a graph that it decides. */
#pragma once

#include "model/builder.h"

/* Sets graph->loss, and in an evaluation graph places the scores too. */
bool loss_build(Builder *builder, Value *logits, Error *err);

LossParameters loss_parameters(const Builder *builder);
