/* The way of an attention call's tensors into grids (attention.h), and back. */
#pragma once

#include "kernels/cuda/attention.h"
#include "kernels/cuda/attention_graphs.h"
#include "kernels/cuda/pass.h"

typedef enum GridOrder {
    /* As the call's tensors are where T = N * longest, and then they serve as the grids. */
    GRID_BY_TOKEN,
    /* Dense [N, H, S, D], with S a multiple of SOFTMAX_PACK. */
    GRID_BY_HEAD,
} GridOrder;

typedef struct Stage {
    GridOrder order;
    bool is_in_place;
    Packing packing;
    Grid grid;
    void *slots[ATTENTION_SLOTS]; /* those up to SLOT_LOG_SUMS that the kernel has */
    RegridArguments inputs;
    RegridArguments outputs;
} Stage;

/* For a call of either kernel. Takes scratch, but queues nothing. */
Stage stage_call(Pass *pass, const Call *call, GridOrder order);

bool stage_unpack(const Pass *pass, Stage *stage, Error *err);
bool stage_pack(const Pass *pass, Stage *stage, Error *err);
