/* How a table's columns become a vector: numbers are standardised, and categories are one-hot. So
 * are the targets of regression. It is fitted to the training part, and saved with the weights:
 *   {"inputs": [{"column": "age", "mean": 29.7, "std": 14.5, "marks_missing": true},
 *               {"column": "sex", "categories": ["female", "male"]}],
 *    "targets": []} */
#pragma once

#include "base/config/settings.h"

enum { MAX_CATEGORIES = 1000 };

typedef struct Feature {
    const char *column;
    Texts categories;   /* sorted; none for a number. Any other value sets no input. */
    double mean, std;   /* a missing number counts as the mean */
    bool marks_missing; /* a second input is 1 where the number is missing */
} Feature;

typedef struct Features {
    int count;
    Feature *items;
} Features;

/* The inputs that they take. */
int64_t feature_width(const Feature *feature);
int64_t features_width(Features features);

typedef struct Encoding {
    Features inputs, targets;
} Encoding;

/* As JSON. */
const char *encoding_text(Arena *arena, Encoding encoding);
bool encoding_parse(Encoding *encoding, Arena *arena, const char *text, Error *err);
