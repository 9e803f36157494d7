/* The update that follows the sum of the micro-batches, as phases over a range of chunks. Between
 * two phases, the caller gives every holder of a range all the others' `squared_norms`. */
#pragma once

#include "model/optim/optimizer.h"

/* Device memory. The slots hold the range alone; the other vectors start at chunk 0. */
typedef struct UpdateMemory {
    StepState *state;
    StepStats *step_stats;
    float *gradients;
    float *weights;
    uint16_t *low_precision; /* NULL if all weights are wide */
    double *squared_norms;
    double *trust_squared_norms;
    float *optimizer_state[MAX_OPTIMIZER_STATES];
    float *stats;
    float *running;
    UpdateTables tables;
} UpdateMemory;

/* Some chunks of the gradients of micro-batches, and the integer sum that they join. */
typedef struct Addends {
    Range chunks;
    int64_t micro_batches; /* may be 0 for the update */
    float *gradients;      /* chunk 0 of the first micro-batch's */
    int64_t stride;        /* in floats, to the next micro-batch's */
    int64_t *sum;          /* of those chunks alone; may be NULL for the update */
} Addends;

enum { MAX_PHASES = 3, TRUST_SQUARED_NORMS_PER_CHUNK = 2, MAX_PHASE_CALLS = 4 };

typedef struct UpdatePhase {
    Call calls[MAX_PHASE_CALLS];
    int count;
    double *squared_norms; /* that it leaves for the next phase; NULL for the last */
    int squared_norms_per_chunk;
} UpdatePhase;

/* The first phase turns the addends into the gradient of their chunks. If there are micro-batches
 * among them, their part of the tally must be summed after it. Returns how many phases there are.
 */
int update_phases(UpdatePhase phases[MAX_PHASES], const Optimizer *optimizer,
                  const UpdateMemory *memory, Addends addends);

/* What follows a micro-batch's pass: its gradients join the sum, and its measures the tally. */
Call update_accumulate_call(const UpdateMemory *memory, const Model *model, Addends addends,
                            bool overwrite);
Call update_step_stats_call(const UpdateMemory *memory, int64_t measures);
