/* The update that follows the sum of the micro-batches, as phases over a range of chunks. Between
 * two phases, the caller all-gathers the `squared_norms`. */
#pragma once

#include "model/optim/optimizer.h"

/* Device memory. The optimizer state holds the range alone; the other vectors start at chunk 0. */
typedef struct UpdateMemory {
    StepState *state;
    StepStats *step_stats;
    float *gradients;
    float *weights;
    uint16_t *low_precision; /* NULL if all weights are read in fp32 */
    double *squared_norms;
    double *trust_squared_norms;
    float *optimizer_state[MAX_OPTIMIZER_STATES];
    float *stats;
    float *running;
    UpdateTables tables;
} UpdateMemory;

/* Some chunks of the gradients of micro-batches, and the integer sum that they are added to. */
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
 * among them, their part of the StepStats must be summed after it. Returns how many phases there
 * are.
 */
int update_phases(UpdatePhase phases[MAX_PHASES], const Optimizer *optimizer,
                  const UpdateMemory *memory, Addends addends);

/* What follows a micro-batch's pass: its gradients are added to the sum, and its step statistics to
 * the StepStats. */
Call update_accumulate_call(const UpdateMemory *memory, const Model *model, Addends addends,
                            bool overwrite);
Call update_step_stats_call(const UpdateMemory *memory, int64_t stat_count);

/* What an optimizer's add_step builds its calls from. The tensors are those of `chunks`. */
struct Update {
    const Optimizer *optimizer;
    const UpdateMemory *memory;
    UpdatePhase *phase; /* the one being filled */
    Range chunks;
    Tensor state, gradients, weights, low_precision, decays, optimizer_state[MAX_OPTIMIZER_STATES];
};

void update_add_call(Update *update, Call call);
/* Later calls see every rank's `squared_norms`. */
void update_end_phase(Update *update, double *squared_norms, int per_chunk);
/* An add_step: one call of the row's `kernel`, which takes its tensors as sgd and adamw do. */
void update_add_elementwise_step(Update *update);

/* Part of a vector, which is absent if `data` is NULL; and some rows of an [n, 2] matrix. */
Tensor update_vector(void *data, DataType type, Range range);
Tensor update_pairs(void *data, DataType type, Range rows);
