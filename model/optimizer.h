/* The update that follows the sum of the shards, as phases over a range of chunks. Between two
 * phases, the caller gives every holder of a range all the others' `squares`. */
#pragma once

#include "model/snapshot.h"

typedef struct OptimizerSettings {
    Origin origin;
    Choice type;
    double weight_decay;
    bool decay_all;
    double momentum;
    bool nesterov;
    Numbers betas;
    double eps;
} OptimizerSettings;

extern const Section optimizer_section;

typedef struct Optimizer {
    const OptimizerSettings *settings;
    const Model *model;
    const char *slot_names[MAX_SLOTS]; /* PyTorch's; NULL where unused */
    int slots;
    VerdictParameters verdict;
    ClipParameters clip;
    RunningStatisticsParameters running;
    SgdParameters sgd;
    AdamWParameters adamw;
} Optimizer;

/* What the update must know of a step. */
typedef struct StepSize {
    int64_t shards;
    int64_t norm_groups;
    int64_t targets; /* nominal */
} StepSize;

/* `clip_norm` is off unless positive. */
bool optimizer_init(Optimizer *optimizer, const OptimizerSettings *settings, const Model *model,
                    StepSize step, double clip_norm, Error *err);

/* The tables that the update reads: a flag for each chunk, and a momentum for each measure. Both
 * arrive zeroed. */
void optimizer_fill_tables(uint8_t *decays, float *momentum, const Optimizer *optimizer);

/* Device memory. The slots hold the range alone; the other vectors start at chunk 0. */
typedef struct UpdateMemory {
    StepState *state;
    Tally *tally;
    int64_t *sum;
    float *gradients;
    float *weights;
    double *squares;
    float *slots[MAX_SLOTS];
    uint8_t *decays;
    float *measures;
    float *running;
    float *momentum;
} UpdateMemory;

enum { MAX_PHASES = 2, MAX_PHASE_CALLS = 3 };

typedef struct Phase {
    Call calls[MAX_PHASE_CALLS];
    int count;
} Phase;

/* Returns how many phases there are. */
int optimizer_phases(Phase phases[MAX_PHASES], const Optimizer *optimizer,
                     const UpdateMemory *memory, Range chunks);

/* What follows a shard's pass: its gradients join the sum, and its measures the tally. */
Call update_accumulate_call(const UpdateMemory *memory, const Model *model, Range chunks,
                            bool overwrite);
Call update_tally_call(const UpdateMemory *memory, int64_t measures);
