/* How sets of settings differ, and which of the differences bear on the result. */
#pragma once

#include "base/config/settings.h"

typedef enum ResultEffect {
    BEARING_DIRECT,
    BEARING_BY_CONTENT, /* it says where data or weights are: their fingerprints decide */
    BEARING_NONE,
} ResultEffect;

typedef struct Difference {
    const char *key;     /* "lr.base", "model.layers[0].conv.channels" */
    const char **values; /* in each set, as one line of YAML; NULL where the key is not set */
    ResultEffect bearing;
} Difference;

typedef struct Differences {
    Difference *keys; /* in the order of the tables */
    int count;
} Differences;

/* Every key whose value is not the same in all of `count` structs that `section` describes. */
Differences difference_list(Arena *arena, const Section *section, const void *const *settings,
                            int count);

/* What bears directly: "lr.base was 0.05 and is now 0.1, model.layers has changed". NULL if nothing
 * does. */
const char *difference_text(Arena *arena, const Section *section, const void *before,
                            const void *after);
