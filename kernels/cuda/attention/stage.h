/* The way of an attention call's tensors into grids (attention.h), and back. */
#pragma once

#include "kernels/cuda/attention/attention.h"
#include "kernels/cuda/attention/graphs.h"
#include "kernels/cuda/runtime/launch_context.h"

typedef enum GridOrder {
    /* As the call's tensors are where T = N * longest, and then they serve as the grids. */
    GRID_BY_TOKEN,
    /* Dense [N, H, S, D], with S a multiple of SOFTMAX_PACK. */
    GRID_BY_HEAD,
} GridOrder;

typedef struct Stage {
    GridOrder order;
    bool is_in_place;
    VectorFormat packing;
    Grid grid;
    void *slots[ATTENTION_SLOTS]; /* those up to SLOT_LOGSUMEXP that the kernel has */
    RegridArguments inputs;
    RegridArguments outputs;
} Stage;

/* For a call of either kernel. Takes scratch, but queues nothing. */
Stage stage_call(LaunchContext *context, const Call *call, GridOrder order);

bool stage_unpack(const LaunchContext *context, Stage *stage, Error *err);
bool stage_pack(const LaunchContext *context, Stage *stage, Error *err);
