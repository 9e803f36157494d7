/* A recipe's model, compiled for one shard: its tensors, and a graph to train and one to evaluate.
 */
#pragma once

#include "base/batch.h"
#include "base/settings.h"
#include "model/graph.h"
#include "model/signature.h"

enum { MODEL_LAYERS, MODEL_RESNET, MODEL_MOBILENET_V2, MODEL_MNASNET };
enum { DEPTH_18, DEPTH_34, DEPTH_50 };
enum { STEM_IMAGENET, STEM_SMALL };
extern const char *const model_types[], *const resnet_depths[];

typedef struct ModelSettings {
    Origin origin;
    Choice type;
    Variants layers;
    Choice depth;
    Choice stem;
    double width;
    double dropout;
    int64_t classes;
    Path weights;
    Texts freeze;
} ModelSettings;

enum { LOSS_CROSS_ENTROPY, LOSS_MSE };

typedef struct LossSettings {
    Origin origin;
    Choice type;
    double label_smoothing;
    Numbers class_weights;
} LossSettings;

typedef enum Precision { PRECISION_FP32, PRECISION_TF32, PRECISION_BF16 } Precision;

extern const Section model_section, loss_section;

typedef enum WeightKind {
    WEIGHT_PARAMETER, /* in REGION_WEIGHTS */
    WEIGHT_FROZEN,    /* in REGION_FROZEN */
    WEIGHT_STATISTIC, /* in REGION_RUNNING */
    WEIGHT_COUNTER,   /* PyTorch's num_batches_tracked: in files only */
} WeightKind;

/* Each element starts uniform within `spread` of `centre`, or normal with that deviation. */
typedef struct Start {
    double centre;
    double spread;
    bool is_normal;
} Start;

/* One entry of PyTorch's state_dict. */
typedef struct Weight {
    const char *name;
    const char *alias; /* in timm */
    WeightKind kind;
    Shape shape;    /* as in memory; files hold a rank-4 filter channels first */
    int64_t offset; /* in floats */
    Start start;
    bool decays;    /* by default */
    float momentum; /* of a statistic or its counter; 0 if it never moves */
} Weight;

/* A row of the plan. */
typedef struct LayerSummary {
    const char *name;
    const char *kind;
    Shape output; /* for one sample */
    int64_t parameters;
    double flops; /* of one sample's forward pass */
} LayerSummary;

enum {
    TENSOR_FLOATS = TENSOR_ALIGNMENT / sizeof(float),
    /* Where the output of class_scores lies among an evaluation's measures. */
    CLASS_SCORES = TENSOR_FLOATS,
};

typedef struct Model {
    BatchLayout batch;
    Signature signature;
    Graph *training; /* NULL when predicting */
    Graph *evaluation;

    Weight *weights;
    int weight_count;
    Range head; /* the weights of the last linear layer */
    int64_t parameters;
    int64_t frozen_parameters; /* among them */
    int64_t chunks;            /* of REGION_WEIGHTS */
    int64_t frozen_chunks;
    int64_t measures; /* floats of REGION_RUNNING, and of REGION_MEASURES in training */
    int64_t scores;   /* floats of REGION_MEASURES in evaluation; when predicting, the outputs */
    float *constants;
    int64_t constant_count;

    LayerSummary *layers;
    int layer_count;
} Model;

typedef struct ModelRequest {
    const ModelSettings *model;
    const LossSettings *loss;
    Precision precision;
    bool predicting; /* there are no targets, and so no loss and no training */

    SampleFormat format;
    Signature signature; /* all but `outputs` */
    int64_t classes;
    const int64_t *class_samples;

    uint64_t seed;
    int64_t global_batch;
    int64_t micro_batch;
    int64_t norm_group;
    /* Optional: is shown the training graph after each stage. */
    void (*show_stage)(const char *stage, const Graph *graph);
} ModelRequest;

/* The model lives in `arena`. */
bool model_compile(Model *model, Arena *arena, const ModelRequest *request, Error *err);
