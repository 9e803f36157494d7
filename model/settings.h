/* The recipe's `model` section. */
#pragma once

#include "base/batch.h"
#include "base/config/settings.h"

/* A number for which 0 is not the same as none. */
typedef struct OptionalNumber {
    double value;
    int64_t is_given;
} OptionalNumber;

extern const FieldType field_optional_number;

enum { NORM_BATCH, NORM_FROZEN, NORM_GROUP };

enum { NAMES_TIMM, NAMES_TRANSFORMERS };

/* Zeroed where the recipe has none. */
typedef struct LoraSettings {
    Origin origin;
    int64_t rank;
    double alpha;
    double dropout;
    Texts targets;
} LoraSettings;

typedef struct ModelSettings {
    Origin origin;
    Choice type;
    /* The family's own struct. It is held by value, so that a copy of a recipe is a deep one. */
    _Alignas(max_align_t) char own[256];
    int64_t classes;    /* of an image family, or a classifier of text */
    int64_t vocab_size; /* of a language family, like the next */
    double initializer_range;
    Choice names; /* of an image family that timm and transformers both have */
    Choice norm;  /* what each BatchNorm is built as */
    double drop_path;
    bool recompute;
    Path weights;
    Texts discard;
    Texts freeze;
    LoraSettings lora;
} ModelSettings;

/* The common keys and those of every family, put together before main() starts. */
extern Section model_section;

/* The key as this model's family has it, or NULL. Its offset is within ModelSettings. */
const Field *model_field(const ModelSettings *settings, const char *key);

/* The value of such a key that is a whole number; or -1 if the family lacks it. */
int64_t model_integer(const ModelSettings *settings, const char *key);

/* What a language model takes, with the most tokens that its positions hold as the length. */
TextFormat model_text_format(const ModelSettings *settings);
