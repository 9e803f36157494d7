/* The metric that ranks a sweep's trials: one that measures the same thing in all of them. */
#pragma once

#include "train/job/job.h"

enum { ASPECT_COUNT = 6 };

/* A zeroed one has seen no trial. */
typedef struct Comparability {
    int trials;
    int wanted;                     /* the criterion that they ask for */
    bool is_missing[KNOWN_METRICS]; /* some trial does not report it */
    uint64_t fingerprint;           /* of the first one's data */
    uint64_t first[ASPECT_COUNT];   /* hashes of what decides a metric's meaning */
    bool differs[ASPECT_COUNT];
} Comparability;

/* `job` is open. */
bool comparability_add(Comparability *so_far, Job *job, Error *err);

/* Names the criterion, such as "valid accuracy" or "train loss", or refuses and says what would do.
 * `keys` are the swept ones. */
bool comparability_choose(const char **criterion, const Comparability *all, const char *const *keys,
                          int key_count, Arena *arena, Error *err);

/* The metric of a criterion with that name. */
const Metric *criterion_metric(const char *name);
