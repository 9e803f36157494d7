/* Under autocast, a weight that graphs would only cast has a low-precision copy, which they read
 * instead. The optimizer writes it, and it is what ranks exchange. The other weights are read in
 * fp32: norm weights, biases and embeddings. They lie first, so that each kind is one run of
 * chunks. */
#pragma once

#include "model/model.h"

/* Moves the model's weights into that order, and those of its first graph with them. Comes after
 * pass_autocast and before pass_differentiate. */
void low_precision_copy_lay_out(Model *model, Graph *graph);

/* Comes once the casts have given their gradients, and before pass_plan_memory. */
void low_precision_copy_replace_casts(Graph *graph, const Model *model);

/* The Model's member of this name, from a training graph. */
int64_t low_precision_gradients_end(const Graph *graph, const Model *model);

/* On the host, as the optimizer's kernels round. */
void low_precision_copy_round(uint16_t *low_precision, DataType type, const float *weights,
                              int64_t count);
