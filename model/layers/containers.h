/* The entries of a list that hold layers themselves. wiring.c writes them out. */
#pragma once

#include "model/layers/layers.h"

/* Counting every pass through a `repeat`, and the containers themselves. */
enum { MAX_LAYERS = 10000 };

typedef struct Residual {
    Layer layer;
    Variants layers;
    Variants shortcut;
} Residual;

typedef struct Repeat {
    Layer layer;
    int64_t times;
    Variants layers;
} Repeat;

typedef struct BlockUse {
    Layer layer;
    const char *type;
    const Item *with; /* a map; may be NULL */
} BlockUse;

/* It merges the outputs of the branch and the shortcut. */
extern const LayerKind residual_layer;
extern const Section repeat_section, block_use_section;
