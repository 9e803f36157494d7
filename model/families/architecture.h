/* Which image model a state dict holds, as far as its tensors' names and shapes show. */
#pragma once

#include "model/io/safetensors.h"
#include "model/settings.h"

/* Members as in ModelSettings. */
typedef struct Architecture {
    Choice type; /* MODEL_LAYERS where the tensors are no family's */
    Choice depth;
    Choice stem;
    double width;
    int64_t channels; /* of the input */
    int64_t classes;  /* the head's outputs; 0 without one */
} Architecture;

/* Nearby widths give the same tensors: `stated_width` is taken if it does, and else the roundest.
 * Refuses a ResNet of a depth that Lockstep lacks. */
bool architecture_infer(Architecture *found, const Safetensors *stored, double stated_width,
                        Error *err);

/* "a ResNet-34", "a mobilenet_v2 of width 0.5" */
const char *architecture_text(Arena *arena, const Architecture *architecture);
