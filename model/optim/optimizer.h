/* The recipe's `optimizer` section, the table of optimizers, and the constants of the update. */
#pragma once

#include "model/io/snapshot.h"
#include "model/optim/groups.h"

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
    ParameterGroups groups;
} OptimizerSettings;

extern const Section optimizer_section;

typedef struct Optimizer Optimizer;
typedef struct Update Update;

/* One entry for each optimizer.type. The registry is OPTIMIZERS, in optimizer.c. A new update rule
 * also needs its kernel in kernels/update.h, and a new key its member of OptimizerSettings. */
typedef struct OptimizerKind {
    const char *keys; /* those of the section that it takes and others may not, between spaces */
    /* PyTorch's names for its state in checkpoints. Each is a vector laid out as the weights. */
    const char *state_names[MAX_OPTIMIZER_STATES];
    /* Its best learning rate grows with the square root of the batch, where SGD's is linear. */
    bool is_adaptive;
    double range_test_start; /* the learning rate from which `tune` climbs */
    /* Checks the settings, and sets `parameters` and `state_count`. */
    bool (*init)(Optimizer *optimizer, Arena *arena, Error *err);
    /* Adds the kernel calls that follow gradient clipping, in one phase or several. */
    void (*add_step)(Update *update);
    KernelId kernel; /* for update_add_elementwise_step */
} OptimizerKind;

const OptimizerKind *optimizer_kind(const OptimizerSettings *settings);

/* How one weight is updated. */
typedef struct WeightRule {
    const ParameterGroup *group; /* may be NULL */
    ChunkRates rates;
    bool decays; /* it would, if its weight decay were not 0 */
} WeightRule;

struct Optimizer {
    const OptimizerSettings *settings;
    const Model *model;
    void *parameters; /* of its kind's kernels */
    /* The state vectors that these settings need: its kind's, and then any CURRENT_WEIGHTS. */
    int state_count;
    const char *state_names[MAX_OPTIMIZER_STATES]; /* NULL where unused */
    bool has_ema;
    WeightRule *rules;       /* for each of the model's weights; zeros if it is not trained */
    int head_depth;          /* how often lr.layer_decay lowers the first block's rate */
    bool uses_trust;         /* it needs the tables for trust ratios */
    int trust_ratio_tensors; /* those that decay; the others have a ratio of 1 */
    OverflowCheckParameters overflow_check;
    ClipParameters clip;
    RunningStatisticsParameters running;
};

/* What the update must know of a step. */
typedef struct StepSize {
    int64_t micro_batches;
    int64_t norm_groups;
    int64_t targets; /* nominal */
} StepSize;

/* What it takes from the recipe's other sections. Each number is off unless positive. */
typedef struct UpdateOptions {
    double clip_norm;
    double layer_decay;
    double ema;
    const Family *family;
} UpdateOptions;

bool optimizer_init(Optimizer *optimizer, const OptimizerSettings *settings, const Model *model,
                    StepSize step, UpdateOptions options, Arena *arena, Error *err);

/* What the update looks up, on the host and then on each device. */
typedef struct UpdateTables {
    uint16_t *lengths; /* for each chunk, how much of it is not padding */
    ChunkRates *rates; /* for each chunk */
    float *momentum;   /* BatchNorm's, for each step statistic */
    int32_t *spans;    /* for each trusted tensor, its first chunk and its count */
    float *trust;      /* for each chunk, with `uses_trust` */
} UpdateTables;

/* The tables arrive zeroed. */
void optimizer_fill_tables(const UpdateTables *tables, const Optimizer *optimizer);
