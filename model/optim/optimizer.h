/* The recipe's `optimizer` section, and the constants that follow from it. */
#pragma once

#include "model/io/snapshot.h"

enum { OPTIMIZER_ADAMW, OPTIMIZER_SGD, OPTIMIZER_LARS, OPTIMIZER_LAMB };

typedef struct OptimizerSettings {
    Origin origin;
    Choice type;
    double weight_decay;
    bool decay_all;
    double momentum;
    bool nesterov;
    Numbers betas;
    double eps;
    double trust_coefficient;
} OptimizerSettings;

extern const Section optimizer_section;

/* Such an optimizer's best rate grows with the square root of the batch, where SGD's is linear. */
static inline bool optimizer_is_adaptive(const OptimizerSettings *settings)
{
    return settings->type == OPTIMIZER_ADAMW || settings->type == OPTIMIZER_LAMB;
}

typedef struct Optimizer {
    const OptimizerSettings *settings;
    const Model *model;
    const char *state_names[MAX_OPTIMIZER_STATES]; /* PyTorch's; NULL where unused */
    int state_count;
    OverflowCheckParameters overflow_check;
    ClipParameters clip;
    RunningStatisticsParameters running;
    SgdParameters sgd;
    AdamWParameters adamw;
    bool uses_trust;     /* LARS and LAMB */
    int trusted_tensors; /* those that decay: the others take the plain step */
    TrustParameters trust;
} Optimizer;

/* What the update must know of a step. */
typedef struct StepSize {
    int64_t micro_batches;
    int64_t norm_groups;
    int64_t targets; /* nominal */
} StepSize;

/* `clip_norm` is off unless positive. */
bool optimizer_init(Optimizer *optimizer, const OptimizerSettings *settings, const Model *model,
                    StepSize step, double clip_norm, Error *err);

/* What the update looks up, on the host and then on each device. */
typedef struct UpdateTables {
    uint16_t *lengths; /* for each chunk, how much of it is not padding */
    uint8_t *decays;   /* for each chunk */
    float *momentum;   /* for each measure */
    int32_t *spans;    /* for each trusted tensor, its first chunk and its count */
    float *trust;      /* for each chunk, with `uses_trust` */
} UpdateTables;

/* The tables arrive zeroed. */
void optimizer_fill_tables(const UpdateTables *tables, const Optimizer *optimizer);
