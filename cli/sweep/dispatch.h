/* Runs a sweep's trials side by side on the pool's devices, round by round. */
#pragma once

#include "cli/sweep/plan.h"

/* Of a round's trials in their order, this process takes those whose place is `index` modulo
 * `count`. If it then finds the round over, it takes all of the rounds that follow. */
typedef struct Part {
    int index;
    int count;
} Part;

/* Returns when nothing is left for this process, or a signal has stopped it. A trial's failure is
 * recorded in the folder, and is none of this function's. */
bool dispatch_sweep(const SweepPlan *sweep_plan, Part part, Error *err);
