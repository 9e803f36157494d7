/* How a table's columns become a vector: numbers are standardised, and categories are one-hot. It
 * is fitted to the training part, and saved with the weights as JSON:
 *   [{"column": "age", "mean": 29.7, "std": 14.5, "marks_missing": true},
 *    {"column": "sex", "categories": ["female", "male"]}] */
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

const char *features_text(Arena *arena, Features features);
bool features_parse(Features *features, Arena *arena, const char *text, Error *err);
