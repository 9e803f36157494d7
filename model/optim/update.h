/* The update that follows the sum of the micro-batches, as phases over a rank's slices of the
 * weights. Between two phases, the caller all-gathers the `squared_norms`. */
#pragma once

#include "model/optim/optimizer.h"

/* Device memory. The optimizer state holds the slices alone, one after another; the other vectors
 * start at chunk 0. */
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
    float *running_average; /* NULL without train.ema */
    UpdateTables tables;
} UpdateMemory;

/* Some chunks of the gradients of micro-batches, and the integer sum that they are added to. */
typedef struct Addends {
    Range chunks;
    int64_t micro_batches; /* may be 0 for the update */
    float *gradients;      /* the first micro-batch's, of those chunks alone */
    int64_t stride;        /* in floats, to the next micro-batch's */
    int64_t *sum;          /* likewise; may be NULL for the update */
} Addends;

enum {
    MAX_SLICES = 10,
    MAX_PHASES = 3,
    MAX_PHASE_CALLS = 4 + 2 * MAX_SLICES,
    MAX_SWAP_CALLS = 3 + 4 * MAX_SLICES,
    TRUST_SQUARED_NORMS_PER_CHUNK = 2,
};

typedef struct UpdatePhase {
    Call calls[MAX_PHASE_CALLS];
    int count;
    double *squared_norms; /* that it leaves for the next phase; NULL for the last */
    int squared_norms_per_chunk;
} UpdatePhase;

/* The first phase turns each slice's addends into its gradient. If there are micro-batches among
 * them, their part of the StepStats must be summed after it. Returns how many phases there are. */
int update_phases(UpdatePhase phases[MAX_PHASES], const Optimizer *optimizer,
                  const UpdateMemory *memory, const Addends *slices, int slice_count);

/* With train.ema: the calls that exchange the slices' weights, and the running statistics, with
 * their averages. They overwrite the gradients and the statistics. Returns how many there are. */
int update_swap_calls(Call calls[MAX_SWAP_CALLS], const Optimizer *optimizer,
                      const UpdateMemory *memory, const Addends *slices, int slice_count);

/* What follows a micro-batch's pass: its gradients are added to the sum, and its step statistics to
 * the StepStats. */
Call update_accumulate_call(const UpdateMemory *memory, const Model *model, Addends addends,
                            bool overwrite);
Call update_step_stats_call(const UpdateMemory *memory, int64_t stat_count);

/* A run of chunks that a rank updates, and their part of each vector. */
typedef struct UpdateSlice {
    Range chunks;
    Tensor gradients, weights, low_precision, rates, optimizer_state[MAX_OPTIMIZER_STATES];
    Tensor average; /* absent without train.ema */
} UpdateSlice;

/* What an optimizer's add_step builds its calls from. */
struct Update {
    const Optimizer *optimizer;
    const UpdateMemory *memory;
    UpdatePhase *phase; /* the one being filled */
    Tensor state;
    UpdateSlice slices[MAX_SLICES];
    int slice_count;
};

void update_add_call(Update *update, Call call);
/* Later calls see every rank's `squared_norms`. */
void update_end_phase(Update *update, double *squared_norms, int per_chunk);
/* An add_step: for each slice, a call of the row's `kernel`, which takes its tensors as sgd and
 * adamw do. */
void update_add_elementwise_step(Update *update);

/* Part of a vector, which is absent if `data` is NULL; and some rows of an [n, 2] matrix. */
Tensor update_vector(void *data, DataType type, Range range);
Tensor update_pairs(void *data, DataType type, Range rows);
