/* A model family: one value of model.type. A family is one file that defines NAME_family, and one
 * line of the registry below. It computes features and builds no loss: that is the task's part. */
#pragma once

#include "model/settings.h"

typedef struct Builder Builder;
typedef struct Value Value;

/* The registry, in the order of the manual. The first is the default. */
#define FAMILIES(X) \
    X(layers)       \
    X(resnet)       \
    X(mobilenet_v2) \
    X(mnasnet)      \
    X(roberta)      \
    X(gpt2)

typedef enum InputKind {
    INPUT_ARRAYS, /* images or vectors */
    INPUT_IMAGES,
    INPUT_TOKENS,
} InputKind;

/* What a family hands to the task's head. */
typedef struct Features {
    /* The logits, [samples, outputs]; or for a tied head the hidden states, [targets, width]. */
    Value *values;
    /* With a tied head, the logits are values @ embedding' + bias. Otherwise both are NULL. */
    Value *embedding; /* [vocabulary, width] */
    Value *bias;      /* [vocabulary]; may be NULL */
} Features;

typedef struct Family {
    InputKind input;
    const char *usual_task; /* where the recipe names none */
    /* Adds the forward pass to builder->graph. The caller reports a failure of the graph. */
    bool (*build)(Features *features, Builder *builder, Error *err);
} Family;

#define DECLARE(name) extern const Family name##_family;
FAMILIES(DECLARE)
#undef DECLARE

const Family *model_family(const ModelSettings *settings);
/* Its model.type. */
const char *family_name(const Family *family);
