/* The update that follows the sum of the shards, as phases over a range of chunks. Between two
 * phases, the caller gives every holder of a range all the others' `squares`. */
#pragma once

#include "model/optimizer.h"

/* Device memory. The slots hold the range alone; the other vectors start at chunk 0. */
typedef struct UpdateMemory {
    StepState *state;
    Tally *tally;
    int64_t *sum;
    float *gradients;
    float *weights;
    uint16_t *working; /* NULL if all weights are wide */
    double *squares;
    float *slots[MAX_SLOTS];
    float *measures;
    float *running;
    UpdateTables tables;
} UpdateMemory;

enum { MAX_PHASES = 3, MAX_SQUARES_PER_CHUNK = 2, MAX_PHASE_CALLS = 3 };

typedef struct Phase {
    Call calls[MAX_PHASE_CALLS];
    int count;
    int squares_per_chunk; /* that it leaves for the next phase; 0 for the last */
} Phase;

/* Returns how many phases there are. */
int update_phases(Phase phases[MAX_PHASES], const Optimizer *optimizer, const UpdateMemory *memory,
                  Range chunks);

/* What follows a shard's pass: its gradients join the sum, and its measures the tally. */
Call update_accumulate_call(const UpdateMemory *memory, const Model *model, Range chunks,
                            bool overwrite);
Call update_tally_call(const UpdateMemory *memory, int64_t measures);
