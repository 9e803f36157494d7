/* Writes a list of layers out: repeats, residuals and blocks become single layers, each with its
 * whole name and the layers that it reads. It knows nothing of shapes. */
#pragma once

#include "model/layers/blocks.h"

typedef struct WiredLayer {
    const LayerKind *kind;
    const Layer *settings;
    const char *name; /* "3.layers.0", "stem" */
    int *inputs;      /* earlier layers */
    int input_count;
    int residual; /* of a residual: how many end before it */
    bool is_in_block;
} WiredLayer;

/* The first layer is the model's input, and has only a name. */
typedef struct Wiring {
    WiredLayer *layers;
    int count;
    int output;
    int residuals;
} Wiring;

/* `origin` is the model's. Refuses unknown and repeated names, and a layer that nothing reads. */
bool wiring_make(Wiring *wiring, Variants layers, BlockDefinitions blocks, const Origin *origin,
                 Arena *arena, Error *err);
