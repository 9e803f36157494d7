#include "kernels/cuda/attention/stage.h"

/* Tensors of one width, which may be the parts of wider rows. */
typedef struct StagedParts {
    void *const *data;
    int count;
    int64_t stride;
    int64_t heads;
    int64_t repeats; /* as in PaddedCopy */
} StagedParts;

static void stage_parts(AttentionStaging *stage, RepackArguments *repack, LaunchContext *context,
                        AttentionSlot first, StagedParts parts)
{
    const PaddedShape *padded = &stage->padded;
    int64_t width = parts.heads * parts.repeats * padded->head_size;
    bool by_head = stage->order == PADDED_NHSD;
    int64_t padded_width = by_head ? width : parts.stride * parts.repeats;
    int64_t bytes = type_bytes(stage->format.type);
    char *memory = NULL;
    for (int i = 0; i < parts.count; i++) {
        if (stage->is_in_place && parts.repeats == 1)
            memory = parts.data[i];
        else if (i == 0 || padded_width == width)
            memory =
                launch_scratch(context, padded_width * padded->length * padded->sequences * bytes);
        else if (memory)
            memory += width * bytes;
        stage->slots[first + i] = memory;
        repack->copies[repack->copy_count++] = (PaddedCopy){
            .packed = parts.data[i],
            .padded = memory,
            .packed_heads = (uint32_t)parts.heads,
            .repeats = (uint32_t)parts.repeats,
            .packed_stride = (uint32_t)parts.stride,
            .row_stride = by_head ? padded->head_size : (uint32_t)padded_width,
            .head_stride = by_head ? padded->length * padded->head_size : padded->head_size,
            .sequence_stride = padded_width * padded->length,
        };
    }
}

static void stage_tensor(AttentionStaging *stage, RepackArguments *repack, LaunchContext *context,
                         AttentionSlot slot, const Tensor *tensor)
{
    StagedParts parts = {&tensor->data, 1, shape_columns(tensor->shape), stage->padded.heads, 1};
    stage_parts(stage, repack, context, slot, parts);
}

/* Only cuDNN's k and v keep their G heads. A batched matmul has one stride for all its matrices, so
 * plain attention repeats them. */
static void stage_operands(AttentionStaging *stage, RepackArguments *repack, LaunchContext *context,
                           AttentionSlot first, const Tensor *tensors)
{
    AttentionOperands operands = attention_operands(tensors);
    StagedParts parts = {operands.part, 3, operands.stride, stage->padded.heads, 1};
    if (operands.group > 1) {
        stage_tensor(stage, repack, context, first++, tensors);
        bool stays_shared = stage->order == PADDED_NSHD && first == SLOT_K;
        parts = (StagedParts){operands.part + 1, 2, operands.key_stride,
                              parts.heads / operands.group, stays_shared ? 1 : operands.group};
    }
    stage_parts(stage, repack, context, first, parts);
}

AttentionStaging stage_call(LaunchContext *context, const Call *call, PaddedOrder order)
{
    AttentionConfig config = attention_config(call);
    int64_t rows = call->in[0].shape.dims[0];
    int64_t length = order == PADDED_NHSD ? round_up(smaller(config.length, rows), SOFTMAX_WIDTH)
                                          : config.length;
    AttentionStaging stage = {
        .order = order,
        .is_in_place = order == PADDED_NSHD && rows == config.sequences * length,
        .format = vector_format(call->in[0].shape.type, config.head_size),
        .padded = {call->in[ATTENTION_SPANS].data, config.sequences, config.heads, (uint32_t)length,
                   config.head_size},
    };
    float *logsumexp =
        launch_scratch(context, length * config.sequences * config.heads * sizeof(float));
    stage.slots[SLOT_LOGSUMEXP] = logsumexp;
    stage.inputs = stage.outputs = (RepackArguments){
        .padded = stage.padded, .rows = (uint32_t)rows, .padded_logsumexp = logsumexp};

    stage_operands(&stage, &stage.inputs, context, SLOT_Q, call->in);
    if (call->kernel == KERNEL_ATTENTION) {
        stage_tensor(&stage, &stage.outputs, context, SLOT_Y, &call->out[0]);
        stage.outputs.logsumexp = call->out[1].data;
    } else {
        stage_tensor(&stage, &stage.inputs, context, SLOT_Y, &call->in[ATTENTION_Y]);
        stage_tensor(&stage, &stage.inputs, context, SLOT_DY, &call->in[ATTENTION_DY]);
        stage.inputs.logsumexp = call->in[ATTENTION_LOGSUMEXP].data;
        stage_operands(&stage, &stage.outputs, context, SLOT_DQ, call->out);
    }
    return stage;
}

bool stage_unpack(const LaunchContext *context, AttentionStaging *stage, Error *err)
{
    int64_t blocks = blocks_for_warps((int64_t)stage->padded.sequences * stage->padded.length);
    return launch_variant(context, "attention_unpack", stage->format, blocks, &stage->inputs, err);
}

bool stage_pack(const LaunchContext *context, AttentionStaging *stage, Error *err)
{
    int64_t blocks = blocks_for_warps(stage->outputs.rows);
    return launch_variant(context, "attention_pack", stage->format, blocks, &stage->outputs, err);
}
