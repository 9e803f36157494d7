/* Runs a sweep's trials side by side on the pool's devices, round by round. */
#pragma once

#include "cli/measure/trial.h"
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

/* The same on the caller's workers, one for each lane of the pool, which it leaves running. */
bool dispatch_on_workers(const SweepPlan *sweep_plan, Worker *workers, Part part, Error *err);
