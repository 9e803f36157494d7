/* What model.weights tell of an image model: by their tensors, by their own metadata, and by timm's
 * config.json beside them. */
#pragma once

#include "model/io/architecture.h"
#include "model/io/signature.h"

typedef struct Pretrained {
    Architecture architecture;
    Signature signature;
    bool is_own;    /* Lockstep wrote it, so classes without names were the data's own numbers */
    double dropout; /* negative if they do not tell */
    const char
        *regularizer; /* a key of the config that acts only in training, and is not applied */
} Pretrained;

/* `stored` is model.weights, as state_dict_open gives it. Refuses weights of a network that
 * Lockstep does not compute, though their tensors may fit one that it does. */
bool pretrained_read(Pretrained *pretrained, Arena *arena, const Safetensors *stored,
                     const ModelSettings *settings, Error *err);

/* The same, for a caller that needs no tensors. */
bool pretrained_describe(Pretrained *pretrained, Arena *arena, const ModelSettings *settings,
                         Error *err);

/* Gives a recipe's `model` that has neither a type nor layers the type of its weights. Leaves a
 * language model's folder to config_supply_type. */
bool pretrained_supply_type(Item *model, Arena *arena, Error *err);
