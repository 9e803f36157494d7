/* How sets of settings differ, and which of the differences affect the result. */
#pragma once

#include "base/config/settings.h"

typedef enum ResultEffect {
    EFFECT_DIRECT,
    EFFECT_BY_CONTENT, /* it says where data or weights are: their fingerprints decide */
    EFFECT_NEUTRAL,
} ResultEffect;

typedef struct Difference {
    const char *key;     /* "lr.base", "model.layers[0].conv.channels" */
    const char **values; /* in each set, as one line of YAML; NULL where the key is not set */
    ResultEffect effect;
} Difference;

typedef struct Differences {
    Difference *keys; /* in the order of the tables */
    int count;
} Differences;

/* Every key whose value is not the same in all of `count` structs that `section` describes. */
Differences difference_list(Arena *arena, const Section *section, const void *const *settings,
                            int count);

/* The differences that affect the result directly: "lr.base was 0.05 and is now 0.1, model.layers
 * has changed". NULL if there are none. */
const char *difference_text(Arena *arena, const Section *section, const void *before,
                            const void *after);
