/* The real cuDNN needs no GPU to plan: it plans for one that is described to it. Nothing is run.
 * An architecture is 90 for sm_90. */
#pragma once

#include "kernels/cuda/attention/graphs.h"
#include "kernels/cuda/conv/cudnn.h"

enum { SKIPPED = 77 };

/* Some engines compile their kernels as they are planned, which takes up to seconds. */
typedef enum Depth { UP_TO_COMPILING, WITH_COMPILING } Depth;

/* Loads cuDNN, or else says why the test is skipped. */
bool rig_start(void);

/* From now on, the first tensor of each graph is described with another type than its own. */
void rig_plant_wrong_type(void);

/* Each has the product plan a graph, and then asks cuDNN whether the chosen engine is sound. */
bool judge_convolution(const Call *call, int architecture, Depth depth, bool may_be_plain,
                       Error *err);
bool judge_attention(const AttentionConfig *form, KernelId kernel, int architecture, Depth depth,
                     Error *err);

/* The same for a graph in bf16 that the product does not make. */
typedef bool GraphBuilder(EngineRequest *request, Descriptors *owner, Error *err);
bool judge_graph(GraphBuilder *build, int architecture, Error *err);

/* What the product takes, with these engines excluded as the variable would name them. */
bool choose_for_convolution(EngineChoice *choice, const Call *call, int architecture,
                            const char *excluded, Error *err);
