/* The compiler's stages, in the order that they run. They know operators only through Op. */
#pragma once

#include "model/graph/graph.h"

/* As PyTorch's autocast: casts each operator's `autocast_inputs` to `type`, weights included, and
 * its other inputs to fp32. The weights themselves and their gradients stay fp32. */
void pass_autocast(Graph *graph, DataType type);

/* Has the loss multiply its gradients by the StepState's loss scale. The update divides by it. */
void pass_scale_loss(Graph *graph);

/* Fuses into each node the only reader of its result. This comes before differentiation, so a
 * fused node has one fused gradient and no pattern has to be found twice. */
void pass_fuse(Graph *graph);

/* Fuses each pointwise or depthwise convolution with the BatchNorms around it. This one pass does
 * know its operators, and lives in operators/norm_conv.c. */
void pass_fuse_norms(Graph *graph, bool training);

/* Gives segments to a forward graph whose family marked no blocks: about as many as each has nodes
 * (Chen et al., 2016), of about equal bytes, cut where little is alive. The last is left at 0. */
void pass_cut_segments(Graph *graph);

/* Appends the backward pass of graph->loss. Each weight's gradient lands in REGION_GRADIENTS. */
void pass_differentiate(Graph *graph);

/* Activation checkpointing: the backward pass of each segment computes its forward pass again, so
 * only a segment's outputs stay alive. Dropout's RNG is counter-based, so no bit changes. */
void pass_recompute(Graph *graph);

/* The same for each cheap node alone, just before the first gradient that reads its result. */
void pass_repeat_cheap(Graph *graph);

/* Removes the nodes and optional outputs that nothing outside the arena depends on. */
void pass_prune(Graph *graph);

/* Gives each value of the arena an offset, sharing memory between those not alive together. A
 * weight's gradient keeps its own, which others use until it is written. */
void pass_plan_memory(Graph *graph);
