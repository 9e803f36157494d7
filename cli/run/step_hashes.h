/* steps.bin holds a hash of every step, however seldom the run logs, so that `diff` can find the
 * first step at which two runs diverge. */
#pragma once

#include "cli/run/folder.h"

/* Of a step's loss, gradient norm and learning rate, as metrics.jsonl would hold them. Never 0. */
uint64_t step_hashes_digest(double loss, double gradient_norm, double rate);

/* Opens the folder's file for writing, and truncates it to `steps`. */
bool step_hashes_open(int *descriptor, Folder *folder, int64_t steps, Error *err);
/* `step` counts from 1. A write that fails leaves that step unknown, and nothing else. */
void step_hashes_write(int descriptor, int64_t step, uint64_t digest);

/* How many steps the folder's file has; 0 without one. */
bool step_hashes_count_steps(int64_t *steps, const char *folder, Error *err);

typedef struct FirstDivergence {
    int64_t last_same;       /* 0 if no step is known to be */
    int64_t first_different; /* 0 likewise */
} FirstDivergence;

/* Finds nothing if either run has no such file, as one of format 1 has not. */
bool step_hashes_find_divergence(FirstDivergence *divergence, const char *one, const char *other,
                                 Error *err);
