/* A recipe's model, compiled for one micro-batch: its weights, training and evaluation graphs. */
#pragma once

#include "model/families/family.h"
#include "model/graph/graph.h"
#include "model/io/weights_meta.h"
#include "model/settings.h"

enum { LOSS_CROSS_ENTROPY, LOSS_MSE, LOSS_BINARY_CROSS_ENTROPY };

typedef struct LossSettings {
    Origin origin;
    Choice type;
    double label_smoothing;
    Numbers class_weights;
} LossSettings;

typedef enum Precision { PRECISION_FP32, PRECISION_TF32, PRECISION_BF16, PRECISION_FP16 } Precision;

/* Of activations and their gradients. */
static inline DataType precision_type(Precision precision)
{
    return precision == PRECISION_BF16   ? TYPE_BF16
           : precision == PRECISION_FP16 ? TYPE_F16
                                         : TYPE_F32;
}

extern const Section loss_section;

typedef enum WeightKind {
    WEIGHT_PARAMETER, /* in REGION_WEIGHTS */
    WEIGHT_FROZEN,    /* in REGION_FROZEN */
    WEIGHT_STATISTIC, /* in REGION_RUNNING */
    WEIGHT_COUNTER,   /* PyTorch's num_batches_tracked: in files only */
} WeightKind;

/* Each element is uniform within `spread` of `centre`, or normal with `spread` as its std. */
typedef struct Initializer {
    double centre;
    double spread;
    bool is_normal;
    Range zeros; /* the elements of an embedding's padding row */
} Initializer;

/* One entry of PyTorch's state_dict. */
typedef struct Weight {
    const char *name;
    const char *mapped_name;   /* key map: its name in timm, or in transformers' base model */
    const char *declared_name; /* mapped_name, before an image family's renames for transformers */
    const char *tied_name;     /* the other name of a tied tensor; may be NULL */
    WeightKind kind;
    Shape shape;    /* as in memory; files hold a conv weight channels first */
    int64_t offset; /* in floats */
    Initializer initializer;
    bool decays;     /* weight decay applies, by default */
    bool is_adapter; /* LoRA's A or B */
    float momentum;  /* of a statistic or its counter; 0 if it never moves */
} Weight;

/* A row of the plan. */
typedef struct LayerSummary {
    const char *name;
    const char *kind;
    Shape output; /* for one sample */
    int64_t parameters;
    double flops; /* of one sample's forward pass */
    Texts from;   /* in a list of layers, the names of those that it reads; else empty */
} LayerSummary;

enum {
    TENSOR_FLOATS = TENSOR_ALIGNMENT / sizeof(float),
    /* Where the output of class_scores lies among an evaluation's measures. */
    CLASS_SCORES = TENSOR_FLOATS,
};

/* A vector of REGION_CONSTANTS. */
typedef struct Constant {
    const char *name;
    int64_t offset; /* in floats */
} Constant;

/* The weight with a row for the class token and for each patch. A file's is resized to this grid.
 */
typedef struct PositionTable {
    int weight;
    Pair grid;
    int64_t patch; /* a patch's side in pixels; 0 in a model without such a table */
} PositionTable;

enum { ADAPTER_WEIGHTS = 2 };

/* A linear layer that LoRA adapts. A and B follow its weight in the model's list. */
typedef struct Adapter {
    const char *module;
    const char *loaded_module; /* as peft sees it; transformers renames some as it loads them */
    int weight;
    bool is_transposed; /* the weight is [inputs, features] */
} Adapter;

typedef struct Lora {
    Adapter *adapters;
    int count;
    float scale;      /* alpha / rank */
    Texts candidates; /* the linear layers outside the head */
    Range head;       /* with the pooler, among the weights of the model without LoRA */
    bool trains_head; /* a classifier's does, and a language model's does not */
} Lora;

typedef struct Model {
    BatchLayout batch;
    SampleFormat format;
    WeightsMeta meta;
    DataType activation_type; /* and that of the weights' low-precision copy, if they have one */
    bool scales_loss;
    /* A graph for each length bucket. They differ only in their shapes. */
    LengthBuckets length_buckets;
    Graph **training; /* NULL when predicting */
    Graph **evaluation;

    Weight *weights;
    int weight_count;
    Range head;   /* the weights that a file may lack, or have for other classes */
    Range pooler; /* those just before the head, which a file that has no such head may lack too */
    PositionTable positions;
    /* The frozen weights and the statistics are then the base, which no file of a run holds. */
    bool has_lora;
    Lora lora;
    int64_t parameters;
    int64_t frozen_parameters; /* included in `parameters` */
    int64_t chunks;            /* of REGION_WEIGHTS */
    int64_t frozen_chunks;
    /* The first fp32_chunks chunks stay fp32 (norms, biases, embeddings); the rest have a
     * low-precision copy. Likewise for the frozen ones. */
    int64_t fp32_chunks;
    int64_t fp32_frozen_chunks;
    /* Where the chunks after fp32_chunks end whose gradients are computed in low precision and only
     * cast to fp32, as a convolution's are. */
    int64_t low_precision_gradients_end;
    int64_t stat_count;   /* floats of REGION_RUNNING, and of REGION_STATS in training */
    int64_t eval_outputs; /* floats of REGION_STATS in evaluation; when predicting, the outputs */
    bool has_batch_statistics; /* a BatchNorm is not frozen, so that batch.norm_group matters */
    float *constants;
    int64_t constant_count;
    Constant *named_constants;
    int named_constant_count;

    LayerSummary *layers;
    int layer_count;
    const struct ModelRequest *request; /* that it was compiled for */
} Model;

typedef struct ModelRequest {
    const ModelSettings *model;
    const LossSettings *loss;
    /* The task's end of the graph: the loss, or when predicting the outputs. */
    bool (*build_loss)(Builder *builder, const ModelOutput *output, Error *err);
    Precision precision;
    bool predicting;   /* there are no targets, and so no loss and no training */
    bool forward_only; /* and its graph stays as it was built, in fp32 and unfused, for export */

    SampleFormat format;
    WeightsMeta meta; /* all but `outputs` */
    int64_t outputs;  /* of the trained weights, or else what the data's targets need */
    int64_t classes;
    const int64_t *class_samples;
    int64_t counted_samples; /* those that `class_samples` are among */

    uint64_t seed;
    int64_t step_targets; /* nominal */
    int64_t micro_batch_size;
    int64_t norm_group;
    bool fuses_norms;   /* as the back end says; never in fp16 */
    bool saves_traffic; /* as the back end says */
    /* Optional: is shown the largest length bucket's training graph after each stage. */
    void (*show_stage)(const char *stage, const Graph *graph);
} ModelRequest;

/* The model lives in `arena`. */
bool model_compile(Model *model, Arena *arena, const ModelRequest *request, Error *err);

/* Refuses globs of weights' names that could take too long to match. */
bool model_check_globs(Texts globs, const Origin *origin, const char *key, Error *err);

/* The largest arena among its evaluation graphs, and with `training` its training graphs. */
int64_t model_arena_bytes(const Model *model, bool training);
