/* Two run folders side by side: what differs, whether that bears on the result, and where they
 * part. */
#pragma once

#include "cli/run/record.h"
#include "cli/run/step_hashes.h"

typedef enum Verdict {
    VERDICT_SAME_WEIGHTS,
    VERDICT_SAME_SO_FAR, /* one has no final weights, and the steps that both took are alike */
    VERDICT_DIFFERENT,
    VERDICT_UNKNOWN, /* there is no step to compare */
} Verdict;

typedef struct Contrast {
    const char *key;
    const char *values[2]; /* NULL where it is not set */
    bool bears;
} Contrast;

/* Starts zeroed. */
typedef struct Comparison {
    Arena arena;
    Record runs[2];
    Contrast *contrasts; /* of settings, data, starting weights, build and hardware */
    int contrast_count;
    uint64_t fingerprints[2]; /* of the final weights as they are now; 0 for none */
    FirstDivergence divergence;
    Verdict verdict;
} Comparison;

bool comparison_make(Comparison *comparison, const char *one, const char *other, Error *err);
void comparison_free(Comparison *comparison);

/* To standard output. */
void comparison_print(const Comparison *comparison, bool as_json);
