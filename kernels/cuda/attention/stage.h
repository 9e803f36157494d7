/* Copies an attention call's packed tensors to the padded layout (attention.h), and back. */
#pragma once

#include "kernels/cuda/attention/attention.h"
#include "kernels/cuda/attention/graphs.h"
#include "kernels/cuda/runtime/launch_context.h"

typedef enum PaddedOrder {
    /* Where T = N * longest, the call's tensors already have this layout and are used in place. */
    PADDED_NSHD,
    /* Dense [N, H, S, D], with S a multiple of SOFTMAX_WIDTH. */
    PADDED_NHSD,
} PaddedOrder;

typedef struct AttentionStaging {
    PaddedOrder order;
    bool is_in_place;
    VectorFormat format;
    PaddedShape padded;
    void *slots[ATTENTION_SLOTS]; /* those up to SLOT_LOGSUMEXP that the kernel has */
    RepackArguments inputs;
    RepackArguments outputs;
} AttentionStaging;

/* Takes a call of attention or of its gradient. Reserves scratch, but queues nothing. */
AttentionStaging stage_call(LaunchContext *context, const Call *call, PaddedOrder order);

bool stage_unpack(const LaunchContext *context, AttentionStaging *stage, Error *err);
bool stage_pack(const LaunchContext *context, AttentionStaging *stage, Error *err);

/* Queues either call for any type, shape and GPU, as cuBLASLt's matmuls around our own softmax. */
bool attention_plain(LaunchContext *context, const Call *call, Error *err);
