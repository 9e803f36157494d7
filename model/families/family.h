/* A model family: one value of model.type. A family is one file that defines NAME_family, and one
 * line of the registry below. It ends in its head; the loss is the task's part. */
#pragma once

#include "model/io/safetensors.h"
#include "model/settings.h"

typedef struct Builder Builder;
typedef struct Value Value;
struct Pretrained;

/* The registry, in the order of the manual. The first is the default. */
#define FAMILIES(X) \
    X(layers)       \
    X(resnet)       \
    X(mobilenet_v2) \
    X(mnasnet)      \
    X(efficientnet) \
    X(convnext)     \
    X(vit)          \
    X(dinov2)       \
    X(roberta)      \
    X(bert)         \
    X(distilbert)   \
    X(gpt2)         \
    X(llama)        \
    X(qwen2)        \
    X(qwen3)        \
    X(text_layers)

typedef enum InputKind {
    INPUT_ARRAYS, /* images or vectors */
    INPUT_IMAGES,
    INPUT_TOKENS,
} InputKind;

/* What a family hands to the task's loss. */
typedef struct ModelOutput {
    /* The logits, [samples, outputs]; or a language model's hidden states, [targets, width]. */
    Value *values;
    /* For the latter, the logits are values @ embedding' + bias. Otherwise both are NULL. */
    Value *embedding; /* [vocabulary, width]: the input's embedding, or an untied head's weight */
    Value *bias;      /* [vocabulary]; may be NULL */
} ModelOutput;

/* A module's name in the state_dict, and its entry in the key map: see Weight. */
typedef struct Scope {
    const char *name;
    const char *mapped_name;
} Scope;

/* A key of config.json of which only some values are implemented. A NULL key ends a list. */
typedef struct FixedKey {
    const char *key;
    const char *json; /* for transformers, the one value; for timm, a list of values */
} FixedKey;

/* One of timm's models, and the family's settings for it. A NULL name ends a list. */
typedef struct TimmModel {
    const char *name;
    const void *settings;
    bool has_group_norm; /* in place of BatchNorm */
} TimmModel;

/* How an image family's weights are recognized, and what timm calls them. */
typedef struct TimmFamily {
    const TimmModel *models;
    const FixedKey *fixed;
    const char *shape_keys; /* the settings that the tensors determine: "depth stem" */
    /* Optional: keys of model_args that resize a named model. The tensors show them too. */
    const char *size_args;
    /* Optional: those arguments for a size that has no name. They resize the first of `models`. */
    json_t *(*describe_size)(const void *settings);
    /* Optional, for a family with a table of positions, whose model_args have img_size. Sets what
     * the tensors do not show, from those and the `named` model's settings. False if they do not
     * fit. */
    bool (*read_args)(void *settings, const void *named, const json_t *args);
    bool is_timm_only; /* its names are not torchvision's */
    Scope first_conv;
    Scope head;
    /* Whether the tensors are this family's. If so, sets the shape_keys in model->own, which
     * holds the recipe's own or zeros. Refuses a size that the family does not have.
     * NULL for a family that only transformers has. */
    bool (*recognize)(bool *found, ModelSettings *model, const Safetensors *stored, Error *err);
    /* "a ResNet-34" */
    const char *(*describe)(Arena *arena, const ModelSettings *model);
    /* Optional: what a user must change in the library's model to load an export, or NULL. */
    const char *(*export_note)(const void *settings);
} TimmFamily;

/* Replaces whole parts of a dotted name; with "^" before them, only its first. The first rule that
 * matches at a part counts, and a NULL `from` ends the list. */
typedef struct Rename {
    const char *from, *to;
} Rename;

/* The keys of config.json that make one of timm's models. A NULL name ends a list. */
typedef struct ConfigVariant {
    const char *timm_name;
    const char *json;
} ConfigVariant;

/* What transformers calls an image family, whose name is the model_type. */
typedef struct TransformersImageFamily {
    const char *architecture; /* "ViTForImageClassification" */
    const char *prefix;       /* of all names but the head's: "vit." */
    const Rename *renames;    /* from the names that the family declares */
    /* Optional. From the names in its files to those of its modules, which peft goes by. */
    const Rename *module_renames;
    /* Optional. Without them, the family's settings are keys of config.json. */
    const ConfigVariant *variants;
    /* Optional JSON: the values of keys that a file leaves out, where a recipe's defaults are not.
     */
    const char *defaults;
    const FixedKey *fixed;
    const char *harmless_keys; /* they change nothing that the head reads */
    const char *processor;     /* the class that prepares its images, where a folder names none */
    bool needs_square_grid;    /* of positions */
} TransformersImageFamily;

/* What transformers calls a language family. Its settings are keys of config.json. */
typedef struct TransformersFamily {
    const char *architecture; /* "GPT2LMHeadModel" */
    /* Optional, for a family that has a classifier's head where model.classes is set: */
    const char *classifier_architecture;
    const char *language_head; /* a glob of the weights that it then lacks: "lm_head.*" */

    const char *prefix;     /* of all names but the head's: "transformer." */
    const char *blocks;     /* the list of blocks, after the prefix: "h" */
    const char *blocks_key; /* the setting that counts them */
    const char *positions_key;
    const char *positions_note; /* optional: why they hold fewer tokens than that key says */
    /* Optional: the most tokens of a sample where the recipe states neither length. */
    int64_t usual_length;
    const char *adjustable_keys; /* may differ from the config.json of trained weights */
    const FixedKey *fixed;
    /* Optional: {setting, another key for it in config.json}, up to {0}. */
    const char *const (*attribute_map)[2];
    /* Optional: rewrite a config.json that was read so that its keys are settings, or refuse it;
     * and complete one that was made of the settings. */
    bool (*read_config)(json_t *config, Error *err);
    void (*write_config)(json_t *config, const void *settings);
    int64_t default_vocab_size; /* where neither the recipe nor a tokenizer tells */
    TokenizerStyle tokenizer_style;
    bool takes_token_types; /* to tell the texts of a pair apart */
    /* Its length is the most tokens that the positions hold. */
    TextFormat (*text_format)(const void *settings);
} TransformersFamily;

typedef struct Family {
    /* Its own keys of the `model` section, as members of its own struct: see ModelSettings.own.
     * Families may share a table. */
    const Field *fields;
    int field_count;
    InputKind input;
    bool has_batch_norm;      /* and so takes model.norm */
    const char *default_task; /* where the recipe names none */
    /* Adds the forward pass to builder->graph. The caller reports a failure of the graph. */
    bool (*build)(ModelOutput *output, Builder *builder, const void *settings, Error *err);
    /* Optional: globs of other tasks' heads, which pretrained weights may have. Ends with NULL. */
    const char *const *other_heads;
    const char *structure_key; /* optional: the key that spells the model out, in place of a type */
    /* Optional: what pretrained weights tell of their classes and input, beside their tensors. */
    bool (*read_pretrained)(struct Pretrained *pretrained, Arena *arena, const Safetensors *stored,
                            const ModelSettings *settings, Error *err);
    /* For the self-test: a recipe, less `lr` and `train`, of a tiny model on synthetic data. */
    const char *example;
    bool example_is_large;                             /* it brings new shapes, but no new kernel */
    const TimmFamily *timm;                            /* for INPUT_IMAGES */
    const TransformersFamily *transformers;            /* for INPUT_TOKENS */
    const TransformersImageFamily *transformers_image; /* optional, for INPUT_IMAGES */
} Family;

#define FAMILY_FIELDS(table) .fields = (table), .field_count = COUNT_OF(table)

#define DECLARE(name) extern const Family name##_family;
FAMILIES(DECLARE)
#undef DECLARE

#define FAMILY_INDEX(name) FAMILY_INDEX_##name,
enum { FAMILIES(FAMILY_INDEX) FAMILY_COUNT };

/* Indexed by ModelSettings.type; both end with NULL. */
extern const Family *const families[];
extern const char *const model_types[];

static inline const Family *model_family(const ModelSettings *settings)
{
    return families[settings->type];
}

/* Whether a language family can label a whole text. */
static inline bool family_classifies_text(const Family *family)
{
    return family->transformers && family->transformers->classifier_architecture;
}

/* Whether an image family takes model.names. */
bool family_has_two_namings(const Family *family);
/* Whether an image model has the names of transformers. */
bool model_has_transformers_names(const ModelSettings *settings);
/* What the model calls a module or a weight that its family declares under these names. */
Scope model_rename(Arena *arena, const ModelSettings *settings, Scope declared);
/* What the model's library calls a module or a weight once it is loaded. */
const char *model_loaded_name(Arena *arena, const ModelSettings *settings, const char *name);

/* The names of the families with this input: "a, b or c" for the separators ", " and " or ". */
const char *family_list(Arena *arena, InputKind input, const char *separator, const char *last);

/* The JSON that a list, which may be NULL, has for the key; or NULL. */
const char *fixed_key_find(const FixedKey *list, const char *key);
