/* The metric that ranks a sweep's trials: one that measures the same thing in all of them. */
#pragma once

#include "train/job/job.h"

enum { ASPECT_COUNT = 6 };

/* A zeroed one has seen no trial. */
typedef struct Comparability {
    int trials;
    int wanted;                   /* the metric that they ask for */
    unsigned available;           /* a bit for each metric that all of them report */
    uint64_t fingerprint;         /* of the first one's data */
    uint64_t first[ASPECT_COUNT]; /* hashes of what decides a metric's meaning */
    bool differs[ASPECT_COUNT];
} Comparability;

/* `job` is open. */
bool comparability_add(Comparability *so_far, Job *job, Error *err);

/* Gives a METRIC_ name, or refuses and says what would do. `keys` are the swept ones. */
bool comparability_choose(const char **metric, const Comparability *all, const char *const *keys,
                          int key_count, Error *err);
