/* The recipe's `loss` section, and the end of a graph that it decides. */
#pragma once

#include "model/builder.h"

/* A ModelRequest.build_head for all of today's tasks. */
bool loss_build_head(Builder *builder, const Features *features, Error *err);
