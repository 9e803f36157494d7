/* The operators that models are built from. Each is defined in one file under operators/, with its
 * shapes, gradient, cost, aliasing and fusions; kernels/kernels.h gives the formulas. */
#pragma once

#include "kernels/sequence.h"
#include "model/graph/graph.h"

Value *graph_normalize(Graph *graph, Value *stored, Value *scale, Value *shift);
Value *graph_cast(Graph *graph, Value *x, DataType type);
Value *graph_conv(Graph *graph, Value *x, Value *filter, ConvParameters parameters);
Value *graph_matmul(Graph *graph, Value *a, Value *b, MatmulParameters parameters);
Value *graph_bias(Graph *graph, Value *x, Value *bias);
Value *graph_activation(Graph *graph, Value *x, Activation activation);
Value *graph_sum(Graph *graph, Value *a, Value *b);
Value *graph_max_pool(Graph *graph, Value *x, Window window);
Value *graph_avg_pool(Graph *graph, Value *x, Window window);

/* What counted randomness reads of a micro-batch. Only text has seats. */
typedef struct RngCounters {
    Value *place, *token_indices;
} RngCounters;

Value *graph_dropout(Graph *graph, Value *x, RngCounters where, DropoutParameters parameters);

/* Images become vectors in channel-major order, as they do in PyTorch. */
Value *graph_flatten(Graph *graph, Value *x);

/* The outputs are the moments and the statistics. */
Node *graph_moments(Graph *graph, Value *x, int64_t groups);
Value *graph_batch_norm(Graph *graph, Value *x, Value *moments, Value *weight, Value *bias,
                        BatchNormParameters parameters);
Value *graph_group_norm(Graph *graph, Value *x, Value *weight, Value *bias,
                        GroupNormParameters parameters);
Value *graph_layer_norm(Graph *graph, Value *x, Value *weight, Value *bias, float epsilon);

/* base + table[rows], in f32 whatever the precision. `base` may be NULL. */
Value *graph_embedding(Graph *graph, Value *table, Value *rows, Value *base, int32_t fixed_row);
Value *graph_select_rows(Graph *graph, Value *x, Value *rows);

/* k and v are NULL where q holds all three. */
typedef struct AttentionInputs {
    Value *q, *k, *v, *spans;
} AttentionInputs;

Value *graph_attention(Graph *graph, AttentionInputs inputs, RngCounters where,
                       AttentionParameters parameters);

typedef struct ResidualNormInputs {
    Value *x, *bias, *residual, *weight, *norm_bias;
} ResidualNormInputs;

/* The outputs are the normalised sum and the sum itself, and gradients flow through both. */
Node *graph_residual_norm(Graph *graph, ResidualNormInputs inputs, RngCounters where,
                          ResidualNormParameters parameters);

/* All but the labels may be NULL. */
typedef struct ClassTargets {
    Value *labels, *weights, *partners, *shares;
} ClassTargets;

/* The first output of a loss is the metrics. */
Node *graph_cross_entropy(Graph *graph, Value *logits, ClassTargets targets,
                          LossParameters parameters);
Node *graph_squared_error(Graph *graph, Value *logits, Value *labels, Value *values,
                          LossParameters parameters);
Node *graph_vocabulary_loss(Graph *graph, Value *x, Value *table, Value *bias, Value *labels,
                            LossParameters parameters);
Value *graph_class_scores(Graph *graph, Value *logits, Value *labels);

/* Gives each pointwise or depthwise convolution the work of the BatchNorms around it. It follows
 * pass_fuse. */
void pass_fuse_norms(Graph *graph);

/* The rest is what operators share among themselves. */

extern const Op op_activation, op_add, op_cast, op_conv, op_max_pool, op_moments;

/* For the operators that give their input's shape in the type of Node.result. */
bool infer_converted(Shape out[], const Node *node, Error *err);
bool fuse_cast(Node *node, const Node *next);
/* The weight that `x` is a narrowed copy of, or else `x`. */
Value *before_narrowing(Value *x);

/* The plain BatchNorm that `node` applies, with at most a ReLU or ReLU6, or NULL. */
const BatchNormParameters *clamped_norm_of(const Node *node);

/* Op.infer for the gradient of a norm: from dy, x, moments and weight, to dx, dweight and dbias. */
bool infer_norm_gradient(Shape out[], const Node *node, Error *err);

/* The activation that `node` applies, if that is all it does. */
Activation activation_of(const Node *node);
/* Whether its derivative can be told from its result, which is kept for the next layer anyway. */
bool activation_shows_derivative(Activation activation);
/* The gradient before an activation, from its argument or, if its derivative shows there, its
 * result. */
Value *graph_activation_gradient(Graph *graph, Value *dy, Value *at, Activation activation);

/* The bias that `node` adds, if that is all it does; and the gradient of such a bias. */
Value *plain_bias_of(const Node *node);
Value *graph_bias_gradient(Graph *graph, Value *dy);

/* The shape that sliding a window over the image `x` gives. */
bool window_infer(Shape *y, Shape x, Window window, Error *err);
ShortText window_text(Window window);
