/* What a model family builds its forward graph with. It is run once for each graph of a model, and
 * must declare the same weights in the same order each time. */
#pragma once

#include "model/model.h"
#include "model/operators/operators.h"

#define DEFAULT_MOMENTUM 0.1

typedef struct Builder {
    const ModelRequest *request;
    Model *model;
    Graph *graph;
    bool training;
    bool is_first;     /* this graph is the model's first, and notes its weights and layers */
    BatchLayout batch; /* of this graph's length bucket */
    Capacity capacity; /* likewise */
    RngCounters rng;
    Scope scope;
    bool has_token_rows; /* the family's values are [tokens, width], and not [samples, ...] */

    int next_weight;
    int next_adapter;
    int blocks; /* begun so far */
    uint32_t next_dropout;
    int summarized_nodes;
    int64_t summarized_parameters;
} Builder;

/* Builds the family's forward pass, and then the task's end of the graph. */
bool builder_build_forward(Builder *builder, Error *err);

void builder_enter(Builder *builder, Scope scope);

/* model.recompute computes what lies between these again as a whole. They do not nest. */
void builder_begin_block(Builder *builder);
void builder_end_block(Builder *builder);

/* Declares a weight of the current scope: "weight" in scope "3" is "3.weight". It is frozen if
 * model.freeze names it, or model.lora makes it so. */
Value *builder_parameter(Builder *builder, const char *name, Shape shape, Initializer initializer,
                         bool decays);

/* Declares one of LoRA's matrices, which always train. */
Value *builder_adapter_weight(Builder *builder, const char *name, Shape shape,
                              Initializer initializer);

/* Declares a frozen weight that the graph never reads, and that the library's model has. */
void builder_unused_weight(Builder *builder, const char *name, Shape shape);

/* Makes the weights from index `first` on the model's head. */
void builder_mark_head(Builder *builder, int first);

/* Gives the weight that was declared last the other name under which files may hold it. */
void builder_tie(Builder *builder, const char *tied_name);

Value *builder_batch_input(Builder *builder, const char *name);
/* The batch's images or vectors, scaled and shifted as the data says. NULL after a refusal. */
Value *builder_normalized_input(Builder *builder, Error *err);
/* The graphs of a model share the vector that the first gave this name. NULL values are zeros. */
Value *builder_constant(Builder *builder, const char *name, const float *values, int64_t count);

/* Adds a row to the plan for the current scope, with all that was built since the last row. */
void builder_summarize(Builder *builder, const char *kind, const Value *output);

/* Whether a glob of model.freeze names this weight. */
bool weight_matches(const Weight *weight, const char *glob);

typedef struct Affine {
    Value *weight;
    Value *bias;
} Affine;

/* Declares the parameters of a norm: its weight and bias, each [features]. */
Affine builder_affine(Builder *builder, int64_t features);

/* The parameters of the model's next dropout, with its own RNG stream. Evaluation drops nothing. */
DropoutParameters builder_next_dropout(Builder *builder, double rate);

/* All-zero options give PyTorch's defaults. */
typedef struct LayerOptions {
    bool no_bias;
    const Initializer *initializer; /* of the weight; with one, the bias starts at zero */
    bool transposed;    /* a linear weight is [inputs, outputs], as in transformers' Conv1D */
    Value **fused_bias; /* receives the bias, which the caller's next operator is to add */
} LayerOptions;

/* The layers that families share, with PyTorch's names and initializers. They return NULL once the
 * graph has failed. */
Value *builder_conv(Builder *builder, Value *x, int64_t channels, ConvParameters conv,
                    LayerOptions options);
/* With an adapter, if model.lora has it among its targets. */
Value *builder_linear(Builder *builder, Value *x, int64_t features, LayerOptions options);
/* Or what model.norm makes of it. */
Value *builder_batch_norm(Builder *builder, Value *x, double epsilon, double momentum);
Value *builder_group_norm(Builder *builder, Value *x, int64_t groups, double epsilon);
Value *builder_layer_norm(Builder *builder, Value *x, double epsilon);
Value *builder_dropout(Builder *builder, Value *x, double rate);

/* Stochastic depth on the residual branch x [samples, ...] of block `index` among `count`. Its
 * rate rises linearly from 0 in the first block to model.drop_path in the last. */
Value *builder_drop_path(Builder *builder, Value *x, int64_t index, int64_t count);

typedef struct SelfAttention {
    int64_t heads; /* they divide the width */
    double dropout;
    bool is_causal;
} SelfAttention;

/* Attention among each sample's tokens, where all samples have as many: an image's patches. q, k, v
 * and the result are [samples, tokens, width], or else [samples * tokens, width]. k and v are NULL
 * where q holds all three, and is three times as wide. */
Value *builder_self_attention(Builder *builder, Value *q, Value *k, Value *v,
                              SelfAttention attention);
