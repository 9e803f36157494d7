/* One column of features as a table has it, before it is known to be of numbers or categories. */
#pragma once

#include "base/containers/string_map.h"
#include "data/table/features.h"
#include "data/table/rows.h"

typedef struct FeatureColumn {
    const char *name;
    double *cells; /* each a number, or a NaN that holds a word's entry */
    size_t room;
    int64_t count, numbers, words; /* the rest are missing */
    int64_t unknown;               /* once encoded, the cells that are of none of its categories */
    StringMap distinct;            /* each with its entry as its value */
    bool is_unusable;              /* too many words to keep, or not text at all */
} FeatureColumn;

/* The samples that a feature is fitted to: those at `indices`, or the first so many. */
typedef struct Kept {
    const int32_t *indices;
    int64_t count;
} Kept;

bool feature_column_add(FeatureColumn *column, const Cell *cell, Table *table, Error *err);
void feature_column_free(FeatureColumn *column);

/* Whether it holds free text, names, lists or the like, which no encoding could use. */
bool feature_column_is_free_text(const FeatureColumn *column);
/* Whether it only numbers the rows. A file that is sorted by label gives the label away so. */
bool feature_column_is_id(const FeatureColumn *column);

/* Adds each cell to its row's key. */
void feature_column_hash(uint64_t *keys, const FeatureColumn *column);

/* As scikit-learn's StandardScaler. */
void feature_column_fit_numbers(Feature *feature, const FeatureColumn *column, Kept kept);

/* These two put the place of the sample at fault before an error. */
bool feature_column_fit(Feature *feature, FeatureColumn *column, Kept kept, Samples *samples,
                        Error *err);
/* Writes every `stride`th code: a standardised number or a category's index, and NaN for neither.
 */
bool feature_column_encode(float *codes, int64_t stride, FeatureColumn *column,
                           const Feature *feature, const Samples *samples, Error *err);
