/* The passes that turn a language model's forward graph into one that generates. They come after
 * pass_fuse, in this order, and serve every family. */
#pragma once

#include "model/graph/graph.h"

/* Has each causal attention store its keys and values in REGION_CACHE, at `positions` among
 * `length`. In a graph of one token it also attends to them there. Returns the region's bytes. */
int64_t pass_cache_attention(Graph *graph, Value *positions, int64_t length);

/* Makes a matvec of each matmul of one row. */
void pass_matvec(Graph *graph);

/* For an fp32 graph, some of whose weights have since become bf16: casts each back for the
 * operators that cannot widen it as they read it. No result changes. */
void pass_widen_weights(Graph *graph);
