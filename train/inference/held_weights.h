/* A model's weights on a device, for inference. Decoding reads each once for each token, so a
 * matrix whose values are all bf16 numbers, as in most published models, is held as bf16. */
#pragma once

#include "model/io/snapshot.h"

typedef struct HeldWeights {
    const Model *model;
    struct HeldWeight *each; /* by the model's index */
    void *trained, *frozen;  /* REGION_WEIGHTS and REGION_FROZEN */
} HeldWeights;

/* Narrows those matrices where they lie in the snapshot, whose weights must be fp32. A device that
 * uses the host's memory goes on reading them there. */
bool held_weights_take(HeldWeights *held, Arena *arena, Device *device, const Model *model,
                       Snapshot *snapshot, Error *err);

/* Gives a graph's weights the types and offsets that they are held with. */
void held_weights_place(const HeldWeights *held, Graph *graph);
