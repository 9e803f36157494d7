/* The compiler's stages, in the order that they run. None knows any one operator. */
#pragma once

#include "model/graph/graph.h"

/* Casts the inputs that operators can take in a narrower type, weights included, so that results
 * come in that type too. Weights stay f32, and the casts' gradients widen theirs again. */
void pass_autocast(Graph *graph, DataType narrow);

/* Lets each node absorb the only reader of its result. This comes before differentiation, so a
 * fused node has one fused gradient and no pattern has to be found twice. */
void pass_fuse(Graph *graph);

/* Appends the backward pass of graph->loss. Each weight's gradient lands in REGION_GRADIENTS. */
void pass_differentiate(Graph *graph);

/* Makes the backward pass of each segment compute its forward pass again, so that only what leaves
 * a segment stays alive in between. Dropout is counted, so no bit changes. */
void pass_recompute(Graph *graph);

/* The same for each cheap node alone, just before the first gradient that reads its result. */
void pass_repeat_cheap(Graph *graph);

/* Removes the nodes and optional outputs that nothing outside the arena depends on. */
void pass_prune(Graph *graph);

/* Gives each value of the arena an offset, sharing memory between those not alive together. A
 * weight's gradient keeps its own, which others use until it is written. */
void pass_plan_memory(Graph *graph);
