/* Builds a recipe's layers into the graph, for the families that are a list of them. */
#pragma once

#include "model/layers/blocks.h"

typedef struct LayerList {
    Variants layers;
    BlockDefinitions blocks;
} LayerList;

// clang-format off
#define BLOCKS_FIELD                                                                               \
    {FIELD_OF(LayerList, blocks, &field_blocks),                                                   \
     .help = "Lists of layers for `block` to use, by name. Each has `layers`, and may have "       \
             "`arguments`, a map of defaults whose names stand as $NAME in those layers, and "     \
             "`inputs`, the names of what it reads (by default, `input`)."}
// clang-format on

/* Adds each layer's row to the plan too. */
bool layer_list_build(Value **y, Builder *builder, Value *input, const LayerList *list, Error *err);
