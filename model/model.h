/* A recipe's model, compiled for one shard: its tensors, and a graph to train and one to evaluate.
 */
#pragma once

#include "base/batch.h"
#include "base/settings.h"
#include "model/graph.h"

typedef struct ModelSettings {
    Origin origin;
    Choice type;
    Variants layers;
    Path weights;
} ModelSettings;

typedef struct LossSettings {
    Origin origin;
    Choice type;
    double label_smoothing;
} LossSettings;

extern const Section model_section, loss_section;

typedef enum WeightKind {
    WEIGHT_PARAMETER, /* in REGION_WEIGHTS */
    WEIGHT_STATISTIC, /* in REGION_RUNNING */
    WEIGHT_COUNTER,   /* PyTorch's num_batches_tracked: in files only */
} WeightKind;

/* Each element starts uniform within `spread` of `centre`. */
typedef struct Start {
    double centre;
    double spread;
} Start;

/* One entry of PyTorch's state_dict. */
typedef struct Weight {
    const char *name;
    WeightKind kind;
    Shape shape;    /* as in memory; files hold a rank-4 filter channels first */
    int64_t offset; /* in floats */
    Start start;
    bool decays;    /* by default */
    float momentum; /* of a statistic */
} Weight;

/* A row of the plan. */
typedef struct LayerSummary {
    const char *name;
    const char *kind;
    Shape output; /* for one sample */
    int64_t parameters;
    double flops; /* of one sample's forward pass */
} LayerSummary;

typedef struct Model {
    BatchLayout batch;
    Graph *training;
    Graph *evaluation;

    Weight *weights;
    int weight_count;
    int64_t parameters;
    int64_t chunks;   /* of REGION_WEIGHTS */
    int64_t measures; /* floats of REGION_MEASURES and of REGION_RUNNING */
    float *constants;
    int64_t constant_count;

    int64_t outputs;
    LayerSummary *layers;
    int layer_count;
} Model;

typedef struct ModelRequest {
    const ModelSettings *model;
    const LossSettings *loss;
    SampleFormat format;
    uint64_t seed;
    int64_t global_batch;
    int64_t micro_batch;
    int64_t norm_group;
    /* Optional: is shown the training graph after each stage. */
    void (*show_stage)(const char *stage, const Graph *graph);
} ModelRequest;

/* The model lives in `arena`. */
bool model_compile(Model *model, Arena *arena, const ModelRequest *request, Error *err);
