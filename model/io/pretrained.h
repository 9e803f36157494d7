/* What model.weights tell of an image model: by their tensors, by their own metadata, and by the
 * config files of timm or transformers beside them. */
#pragma once

#include "model/families/family.h"
#include "model/io/weights_meta.h"

/* Which image model a state dict holds, as far as its tensors' names and shapes show. */
typedef struct Architecture {
    const TimmFamily *timm; /* NULL where the tensors are no family's */
    ModelSettings model;    /* its type, the family's shape_keys, and whether its norm is group */
    bool tells_all_keys;    /* `model` also has the rest of the family's own keys */
    int64_t channels;       /* of the input */
    int64_t classes;        /* the head's outputs; 0 without one */
} Architecture;

/* "a ResNet-34", "a mobilenet_v2 of width 0.5" */
const char *architecture_text(Arena *arena, const Architecture *architecture);

typedef struct Pretrained {
    Architecture architecture;
    WeightsMeta meta;
    bool is_own;    /* Lockstep wrote it, so classes without names were the data's own numbers */
    double dropout; /* negative if they do not tell */
    const char *regularizer; /* a config key that acts only in training, and is not applied */
} Pretrained;

/* `stored` is model.weights, as state_dict_open gives it. Refuses weights of a network that
 * Lockstep does not compute, though their tensors may fit one that it does. */
bool pretrained_read(Pretrained *pretrained, Arena *arena, const Safetensors *stored,
                     const ModelSettings *settings, Error *err);

/* The same, for a caller that needs no tensors. */
bool pretrained_describe(Pretrained *pretrained, Arena *arena, const ModelSettings *settings,
                         Error *err);

/* The WeightsMeta of model.weights as a classifier or a regression of any family. Its `outputs` are
 * 0 if they have no such head, or are of a list of layers that does not tell. */
bool pretrained_read_head(WeightsMeta *meta, Arena *arena, const ModelSettings *settings,
                          Error *err);

/* Gives a recipe's `model` that has neither a type nor layers the type of its weights. Any other
 * fault of the section is left to the reading of the settings. */
bool pretrained_supply_type(Item *model, Arena *arena, Error *err);
