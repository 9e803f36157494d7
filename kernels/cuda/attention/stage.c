#include "kernels/cuda/attention/stage.h"

/* Stages `count` tensors of H D columns, which may be the parts of wider rows. */
static void stage_parts(Stage *stage, RegridArguments *way, LaunchContext *context,
                        AttentionSlot first, void *const *parts, int count, int64_t stride)
{
    const Grid *grid = &stage->grid;
    uint32_t width = grid->heads * grid->head_size;
    bool by_head = stage->order == GRID_BY_HEAD;
    int64_t grid_width = by_head ? width : stride;
    int64_t bytes = type_bytes(stage->packing.type);
    char *memory = NULL;
    for (int i = 0; i < count; i++) {
        if (stage->is_in_place)
            memory = parts[i];
        else if (i == 0 || grid_width == width)
            memory = launch_scratch(context, grid_width * grid->length * grid->sequences * bytes);
        else if (memory)
            memory += width * bytes;
        stage->slots[first + i] = memory;
        way->moves[way->move_count++] = (Move){
            .packed = parts[i],
            .grid = memory,
            .packed_stride = (uint32_t)stride,
            .row_stride = by_head ? grid->head_size : (uint32_t)stride,
            .head_stride = by_head ? grid->length * grid->head_size : grid->head_size,
            .sequence_stride = grid_width * grid->length,
        };
    }
}

static void stage_operands(Stage *stage, RegridArguments *way, LaunchContext *context,
                           AttentionSlot first, const Tensor *tensors)
{
    AttentionOperands operands = attention_operands(tensors);
    stage_parts(stage, way, context, first, operands.part, COUNT_OF(operands.part),
                operands.stride);
}

static void stage_tensor(Stage *stage, RegridArguments *way, LaunchContext *context,
                         AttentionSlot slot, const Tensor *tensor)
{
    stage_parts(stage, way, context, slot, &tensor->data, 1, shape_columns(tensor->shape));
}

Stage stage_call(LaunchContext *context, const Call *call, GridOrder order)
{
    AttentionForm form = attention_form(call);
    int64_t rows = call->in[0].shape.dims[0];
    int64_t length =
        order == GRID_BY_HEAD ? round_up(smaller(form.length, rows), SOFTMAX_PACK) : form.length;
    Stage stage = {
        .order = order,
        .is_in_place = order == GRID_BY_TOKEN && rows == form.sequences * length,
        .packing = packing_choose(call->in[0].shape.type, form.head_size),
        .grid = {call->in[ATTENTION_SPANS].data, form.sequences, form.heads, (uint32_t)length,
                 form.head_size},
    };
    float *logsumexp =
        launch_scratch(context, length * form.sequences * form.heads * sizeof(float));
    stage.slots[SLOT_LOGSUMEXP] = logsumexp;
    stage.inputs = stage.outputs =
        (RegridArguments){.grid = stage.grid, .rows = (uint32_t)rows, .grid_log_sums = logsumexp};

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

bool stage_unpack(const LaunchContext *context, Stage *stage, Error *err)
{
    int64_t blocks = blocks_for_warps((int64_t)stage->grid.sequences * stage->grid.length);
    return launch_packed(context, "attention_unpack", stage->packing, blocks, &stage->inputs, err);
}

bool stage_pack(const LaunchContext *context, Stage *stage, Error *err)
{
    int64_t blocks = blocks_for_warps(stage->outputs.rows);
    return launch_packed(context, "attention_pack", stage->packing, blocks, &stage->outputs, err);
}
