/* Attention and its gradient as cuDNN graphs, which it compiles into fused kernels. They work on
 * padded bf16 or f16 tensors (attention.h) of [N, S, H, D]. k and v have G heads. dk and dv have
 * all H, so that the order of a group's sum is ours. */
#pragma once

#include "kernels/cuda/vendor/cudnn_graph.h"
#include "kernels/sequence.h"

/* Indexes the device pointers that a graph is executed with. */
typedef enum AttentionSlot {
    SLOT_Q,
    SLOT_K,
    SLOT_V,
    SLOT_Y,
    SLOT_DY,
    SLOT_DQ,
    SLOT_DK,
    SLOT_DV,
    SLOT_LOGSUMEXP, /* f32 [N, H, S] */
    SLOT_DOTS,      /* the same, as scratch for the gradient */
    SLOT_LENGTHS,   /* i32 [N] */
    SLOT_SEED,      /* i64 */
    SLOT_OFFSET,    /* i64 */
    ATTENTION_SLOTS,
} AttentionSlot;

/* All that the graphs depend on, which leaves out the layer and the count of tokens. It has no
 * padding bytes. */
typedef struct AttentionConfig {
    int32_t sequences;
    int32_t heads;
    int32_t length;
    int32_t head_size;
    int32_t stride; /* between rows of q, dq, dk and dv */
    int32_t group;  /* H / G. The rows of k and v lie stride / group apart. */
    uint32_t dropout_threshold;
    float dropout_scale;
    uint16_t is_causal;
    uint16_t has_lengths;
    DataType type;
} AttentionConfig;

/* Takes a call of attention or of its gradient. */
AttentionConfig attention_config(const Call *call);

/* What rules out fused kernels that give the same bits in every run, or NULL. `version` is cuDNN's.
 * The two paths drop differently, so the answer holds for both directions. */
const char *attention_unsupported_reason(const AttentionConfig *config, int capability,
                                         size_t version);

/* Each builds an empty cuDNN graph and chooses its engine. */
bool attention_plan(CudnnGraph *graph, const AttentionConfig *config, const EngineTarget *target,
                    Error *err);
bool attention_gradient_plan(CudnnGraph *graph, const AttentionConfig *config,
                             const EngineTarget *target, Error *err);
