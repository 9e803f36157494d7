/* The cost of a step once a run has settled, from its trace. */
#pragma once

#include "train/profile/timer.h"

/* All in seconds a step. */
typedef struct Pace {
    double seconds;
    Times times;       /* the mean over devices */
    double most_input; /* of any device */
    /* By how much the busiest device's compute passes the mean: over the whole run, and step by
     * step. The second also counts what is busiest by turns. */
    double steady_excess;
    double excess;
} Pace;

/* Leaves out the first third of the steps, which load code and touch memory for the first time. */
bool pace_read(Pace *pace, const char *folder, int devices, int64_t steps, Error *err);

/* Of runs on one device each, or of one run. */
Pace pace_mean(const Pace *paces, int count);
