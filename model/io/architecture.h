/* Which image model a state dict holds, as far as its tensors' names and shapes show. */
#pragma once

#include "model/families/family.h"

typedef struct Architecture {
    const TimmFamily *timm; /* NULL where the tensors are no family's */
    ModelSettings model;    /* its type, and the family's shape_keys */
    int64_t channels;       /* of the input */
    int64_t classes;        /* the head's outputs; 0 without one */
} Architecture;

/* Where several settings give the same tensors, the `stated` ones are preferred. */
bool architecture_infer(Architecture *found, const Safetensors *stored, const ModelSettings *stated,
                        Error *err);

/* "a ResNet-34", "a mobilenet_v2 of width 0.5" */
const char *architecture_text(Arena *arena, const Architecture *architecture);
