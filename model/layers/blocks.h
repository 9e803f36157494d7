/* `model.blocks`: lists of layers that are used by name, with arguments. A list stays YAML until it
 * is used, since `$NAME` may stand for any value in it. */
#pragma once

#include "model/layers/containers.h"

typedef struct BlockDefinition {
    Origin origin;
    const Item *arguments; /* a map of defaults, with null where there is none; may be NULL */
    Texts inputs;
    const Item *layers;
} BlockDefinition;

typedef struct BlockDefinitions {
    int count;
    const char **names; /* ends with NULL */
    BlockDefinition *values;
} BlockDefinitions;

extern const FieldType field_blocks, field_arguments;

/* Refuses a type that is not defined. */
bool blocks_find(const BlockDefinition **block, BlockDefinitions blocks, const BlockUse *use,
                 Error *err);

/* The block's layers under these arguments. `items` counts the keys and values of all uses, which
 * have a limit. */
bool block_instantiate(Variants *layers, int64_t *items, const BlockDefinition *block,
                       const BlockUse *use, Arena *arena, Error *err);
