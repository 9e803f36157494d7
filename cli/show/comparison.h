/* Two run folders side by side: what differs, whether that affects the result, and where they
 * diverge. */
#pragma once

#include "cli/run/record.h"
#include "cli/run/step_hashes.h"

typedef enum Verdict {
    VERDICT_SAME_WEIGHTS,
    VERDICT_SAME_SO_FAR, /* one has no final weights, and the steps that both took are the same */
    VERDICT_DIFFERENT,
    VERDICT_UNKNOWN, /* there is no step to compare */
} Verdict;

/* Starts zeroed. */
typedef struct Comparison {
    Arena arena;
    Record runs[2];
    Differences differences;  /* of settings, data, starting weights, build and hardware */
    uint64_t fingerprints[2]; /* of the final weights as they are now; 0 for none */
    FirstDivergence divergence;
    Verdict verdict;
} Comparison;

bool comparison_make(Comparison *comparison, const char *one, const char *other, Error *err);
void comparison_free(Comparison *comparison);

/* To standard output. */
void comparison_print(const Comparison *comparison, bool as_json);
