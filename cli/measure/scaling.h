/* What `scale` measures. */
#pragma once

#include "cli/measure/probe.h"

typedef struct Measured {
    Setup setup;
    Pace pace; /* the quickest of its rounds; 0 seconds if it did not run */
} Measured;

enum { MAX_SCALE_TRIALS = 40, MAX_THREAD_TRIALS = 12 };

typedef struct Scaling {
    /* With the recipe's batch and threads. The first is on one device. */
    Measured trials[MAX_SCALE_TRIALS];
    int count;
    const Measured *own;   /* the recipe's setup, among them */
    Measured side_by_side; /* independent runs on one device each, all at once */
    Measured larger_micro_batches;
    /* Other ways to use the cores, from one thread of one device. None on GPUs, or on one core. */
    Measured thread_trials[MAX_THREAD_TRIALS];
    int thread_trial_count;
} Scaling;

bool scaling_measure(Scaling *scaling, Prober *prober, Error *err);

/* Of the same samples on one device. */
static inline double scaling_speedup(const Scaling *scaling, const Measured *trial)
{
    return scaling->trials[0].pace.seconds / trial->pace.seconds;
}

/* Of the same samples on one core. */
static inline double scaling_core_speedup(const Scaling *scaling, const Measured *trial)
{
    return scaling->thread_trials[0].pace.seconds / trial->pace.seconds;
}
