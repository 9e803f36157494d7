/* The operators that models are built from. Each is defined in one file under operators/, with its
 * shapes, gradient, cost, aliasing and fusions; kernels/kernels.h gives the formulas. */
#pragma once

#include "model/graph.h"

Value *graph_normalize(Graph *graph, Value *stored, Value *scale, Value *shift);
Value *graph_conv(Graph *graph, Value *x, Value *filter, ConvParameters parameters);
Value *graph_matmul(Graph *graph, Value *a, Value *b, MatmulParameters parameters);
Value *graph_bias(Graph *graph, Value *x, Value *bias);
Value *graph_activation(Graph *graph, Value *x, Activation activation);
Value *graph_sum(Graph *graph, Value *a, Value *b);
Value *graph_max_pool(Graph *graph, Value *x, Window window);
Value *graph_avg_pool(Graph *graph, Value *x, Window window);
Value *graph_dropout(Graph *graph, Value *x, Value *place, DropoutParameters parameters);

/* Images become vectors in channel-major order, as they do in PyTorch. */
Value *graph_flatten(Graph *graph, Value *x);

/* The outputs are the moments and the statistics. */
Node *graph_moments(Graph *graph, Value *x, int64_t groups);
Value *graph_batch_norm(Graph *graph, Value *x, Value *moments, Value *gain, Value *bias,
                        float epsilon);

/* The first output is the metrics. */
Node *graph_cross_entropy(Graph *graph, Value *logits, Value *labels,
                          LossParameters parameters);

/* The rest is what operators share among themselves. */

extern const Op op_activation, op_add, op_max_pool;

/* The activation that `node` applies, if that is all it does. */
Activation activation_of(const Node *node);
/* Op.absorb for the operators whose parameters are ActivationParameters. */
bool absorb_activation(Node *node, const Node *next);
/* The gradient before an activation whose result was `y`. */
Value *graph_activation_gradient(Graph *graph, Value *dy, Value *y, Activation activation);

/* The shape that sliding a window over the image `x` gives. */
bool window_infer(Shape *y, Shape x, Window window, Error *err);
ShortText window_text(Window window);
