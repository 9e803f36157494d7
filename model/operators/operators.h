/* The operators that models are built from. Each is defined in one file under operators/, with its
 * shapes, gradient, cost, aliasing and fusions; kernels/kernels.h gives the formulas. */
#pragma once

#include "base/config/settings.h"
#include "kernels/sequence.h"
#include "model/graph/graph.h"

Value *graph_normalize(Graph *graph, Value *stored, Value *scale, Value *shift);
Value *graph_cast(Graph *graph, Value *x, DataType type);
Value *graph_conv(Graph *graph, Value *x, Value *weight, ConvParameters parameters);
/* PyTorch's ConvTranspose2d. The weight is [C, size, size, K / groups], for C input channels. */
Value *graph_conv_transpose(Graph *graph, Value *x, Value *weight, ConvParameters parameters,
                            Pair output_padding);
Value *graph_matmul(Graph *graph, Value *a, Value *b, MatmulParameters parameters);
/* a b + addend, which has the result's shape or is NULL. */
Value *graph_matmul_add(Graph *graph, Value *a, Value *b, Value *addend,
                        MatmulParameters parameters);
Value *graph_bias(Graph *graph, Value *x, Value *bias);
Value *graph_activation(Graph *graph, Value *x, Activation activation);
Value *graph_max_pool(Graph *graph, Value *x, Window window);
Value *graph_avg_pool(Graph *graph, Value *x, Window window);

/* These two broadcast as NumPy does: a lower rank is padded on the left, and a dimension of 1
 * stretches. Here and in the next three, any operand may be a weight. */
Value *graph_sum(Graph *graph, Value *a, Value *b);
Value *graph_multiply(Graph *graph, Value *a, Value *b);
/* Unless it is the axis, a first dimension of 1 stretches, as a class token's does. */
Value *graph_concat(Graph *graph, Value *a, Value *b, int axis);
Value *graph_slice(Graph *graph, Value *x, int axis, Range range);
/* The same elements in the same order, with the type of x. Only an input or a weight is copied. */
Value *graph_reshape(Graph *graph, Value *x, Shape shape);

/* The counters of the counter-based RNG for a micro-batch. Only text has token indices. */
typedef struct RngCounters {
    Value *place, *token_indices;
} RngCounters;

Value *graph_dropout(Graph *graph, Value *x, RngCounters rng, DropoutParameters parameters);
/* Stochastic depth: one draw for each sample. The first dimension must count samples, not tokens.
 */
Value *graph_drop_path(Graph *graph, Value *x, RngCounters rng, DropoutParameters parameters);

/* Images become vectors in channel-major order, as they do in PyTorch. */
Value *graph_flatten(Graph *graph, Value *x);

/* The outputs are the moments and the statistics. */
Node *graph_moments(Graph *graph, Value *x, int64_t groups);
Value *graph_batch_norm(Graph *graph, Value *x, Value *moments, Value *weight, Value *bias,
                        BatchNormParameters parameters);
Value *graph_group_norm(Graph *graph, Value *x, Value *weight, Value *bias,
                        GroupNormParameters parameters);
Value *graph_layer_norm(Graph *graph, Value *x, Value *weight, Value *bias, float epsilon);
Value *graph_rms_norm(Graph *graph, Value *x, Value *weight, float epsilon);

/* base + weight[rows], in f32 whatever the precision. `base` may be NULL. */
Value *graph_embedding(Graph *graph, Value *weight, Value *rows, Value *base, int32_t fixed_row);
Value *graph_select_rows(Graph *graph, Value *x, Value *rows);

/* Rotary positions, by the table of builder_rotary_table. The outputs are q and k, rotated. */
Node *graph_rotary(Graph *graph, Value *q, Value *k, Value *positions, Value *table);

/* k and v may have fewer heads than q. They are NULL where q holds all three. */
typedef struct AttentionInputs {
    Value *q, *k, *v, *spans;
} AttentionInputs;

Value *graph_attention(Graph *graph, AttentionInputs inputs, RngCounters rng,
                       AttentionParameters parameters);

typedef struct ResidualNormInputs {
    Value *x, *bias, *residual, *weight, *norm_bias;
} ResidualNormInputs;

/* The outputs are the normalised sum and the sum itself, and gradients flow through both. */
Node *graph_residual_norm(Graph *graph, ResidualNormInputs inputs, RngCounters rng,
                          ResidualNormParameters parameters);
/* Likewise, for the RMSNorm of residual + x. The sum is f32 whatever the precision. */
Node *graph_residual_rms_norm(Graph *graph, Value *x, Value *residual, Value *weight,
                              RngCounters rng, float epsilon);

/* silu(gate) * up */
Value *graph_swiglu(Graph *graph, Value *gate, Value *up);

/* All but the labels may be NULL. */
typedef struct ClassTargets {
    Value *labels, *weights, *labels_b, *lambdas;
} ClassTargets;

/* The first output of a loss is the metrics. */
Node *graph_cross_entropy(Graph *graph, Value *logits, ClassTargets targets,
                          LossParameters parameters);
Node *graph_squared_error(Graph *graph, Value *logits, Value *labels, Value *values,
                          LossParameters parameters);
/* `positive_weights` may be NULL. */
Node *graph_binary_cross_entropy(Graph *graph, Value *logits, Value *labels, Value *values,
                                 Value *positive_weights, LossParameters parameters);
Node *graph_vocabulary_loss(Graph *graph, Value *x, Value *embedding, Value *bias, Value *labels,
                            LossParameters parameters);
Value *graph_class_scores(Graph *graph, Value *logits, Value *labels);

/* The rest is what operators share among themselves. */

extern const Op op_activation, op_add, op_cast, op_conv, op_max_pool, op_moments;

/* The trained weight that `x` is a cast of, or else `x`. */
Value *weight_before_cast(Value *x);

/* graph_sum, for operands of different shapes or for a weight. */
Value *graph_broadcast_add(Graph *graph, Value *a, Value *b);
/* The gradient of x, which was broadcast to dy: the sum of dy * factor over the dimensions that
 * stretched. The factor is shaped as dy, or NULL. The result is never dy itself. */
Value *graph_unbroadcast(Graph *graph, const Value *x, Value *dy, Value *factor);
/* The type of the result where Op.mixes_types: low precision if any input has it. */
DataType lowest_input_type(const Node *node);

bool is_unpooled_batch_norm(const Node *node);
/* Whether `node` is a BatchNorm with nothing fused into it but a ReLU or ReLU6. */
bool is_plain_batch_norm(const Node *node);

/* Op.infer for the gradient of a norm: from dy, x, moments and weight, to dx, dweight and dbias. */
void infer_norm_gradient(Shape out[], const Node *node);

/* The activation that `node` applies, if that is all it does. */
Activation activation_of(const Node *node);
/* For Op.fuse: takes the activation that `next` applies, unless there is one already. */
bool fuse_activation(Activation *fused, const Node *next);
/* Whether f'(x) follows from y = f(x), which is kept for the next layer anyway. */
bool activation_shows_derivative(Activation activation);
/* dy * f'(x). `at` is y where activation_shows_derivative, and else x. */
Value *graph_activation_gradient(Graph *graph, Value *dy, Value *at, Activation activation);

/* The bias that `node` adds, if that is all it does; and the gradient of such a bias. */
Value *plain_bias_of(const Node *node);
Value *graph_bias_gradient(Graph *graph, Value *dy);

/* For the operators whose parameters start with a Window, or with ConvParameters. */
bool window_fits(const Window *window, Shape x, Error *err);
Shape window_result(const Window *window, Shape x);
void window_infer(Shape out[], const Node *node);
ShortText window_describe(const Node *node);
ShortText conv_describe(const Node *node);
void conv_infer(Shape out[], const Node *node);
double conv_flops(const Node *node);
