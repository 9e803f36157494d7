/* What `scale` measures. */
#pragma once

#include "cli/measure/probe.h"

typedef struct Measured {
    Setup setup;
    Pace pace; /* the quickest of its rounds; 0 seconds if it did not run */
} Measured;

enum { MAX_SCALE_TRIALS = 40 };

typedef struct Scaling {
    Measured trials[MAX_SCALE_TRIALS]; /* of the recipe's batch; the first is on one device */
    int count;
    const Measured *own;   /* the recipe's setup, among them */
    Measured side_by_side; /* independent runs on one device each, all at once */
    Measured larger_micro_batches;
} Scaling;

bool scaling_measure(Scaling *scaling, Prober *prober, Error *err);

/* Of the same samples on one device. */
static inline double scaling_speedup(const Scaling *scaling, const Measured *trial)
{
    return scaling->trials[0].pace.seconds / trial->pace.seconds;
}
