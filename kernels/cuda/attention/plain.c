#include "kernels/cuda/attention/stage.h"
#include "kernels/cuda/vendor/gemm.h"

#include <math.h>

/* A head of a sequence has S^2 scores. Heads are taken in groups with at most GROUP_SCORES, or else
 * one at a time. A batched matmul may use gridDim.z, which is limited to 65,535. */
enum { GROUP_SCORES = 1 << 25, GROUP_MATRICES = UINT16_MAX };

/* A causal query sees no later key, so the tiles above the diagonal are skipped: with four to a
 * side, 6 of 16. Each row of tiles is a matmul of its own, so smaller ones would cost more in
 * launches than they save. */
enum { MAX_TILES_A_SIDE = 4, MIN_TILE = 128, TILE_MULTIPLE = 64 };

static uint32_t causal_tile(int64_t length)
{
    int64_t tiles = smaller(larger(length / MIN_TILE, 1), MAX_TILES_A_SIDE);
    return (uint32_t)round_up(divide_up(length, tiles), TILE_MULTIPLE);
}

typedef struct AttentionGroup {
    LaunchContext *context;
    const AttentionStaging *stage;
    bool tf32;
    SoftmaxArguments softmax;
} AttentionGroup;

/* Some rows and columns of the scores. */
typedef struct ScoreBlock {
    Range queries;
    Range keys;
} ScoreBlock;

/* The row of tiles that starts at this query, up to the diagonal. */
static ScoreBlock tile_row(const AttentionGroup *group, int64_t first)
{
    int64_t end = smaller(first + group->softmax.tile, group->stage->padded.length);
    return (ScoreBlock){{first, end - first}, {0, end}};
}

/* The column of tiles that starts at this key, from the diagonal down. */
static ScoreBlock tile_column(const AttentionGroup *group, int64_t first)
{
    int64_t rest = group->stage->padded.length - first;
    return (ScoreBlock){{first, rest}, {first, smaller(group->softmax.tile, rest)}};
}

/* Some rows of the group's [S, D] matrices in a padded tensor. */
static GemmMatrix heads_of(const AttentionGroup *group, AttentionSlot slot, Range rows,
                           bool transposed)
{
    const PaddedShape *padded = &group->stage->padded;
    int64_t elements = (int64_t)padded->length * padded->head_size;
    return (GemmMatrix){.data = group->stage->slots[slot],
                        .type = group->softmax.type,
                        .stride = padded->head_size,
                        .transposed = transposed,
                        .offset =
                            group->softmax.first_matrix * elements + rows.first * padded->head_size,
                        .batch_stride = elements};
}

static GemmMatrix scores_of(const AttentionGroup *group, void *data, DataType type,
                            ScoreBlock block, bool transposed)
{
    int64_t length = group->stage->padded.length;
    return (GemmMatrix){.data = data,
                        .type = type,
                        .stride = length,
                        .transposed = transposed,
                        .offset = block.queries.first * length + block.keys.first,
                        .batch_stride = length * length};
}

/* scores = alpha * a b' */
static bool multiply_to_scores(const AttentionGroup *group, float *scores, AttentionSlot a,
                               AttentionSlot b, float alpha, Error *err)
{
    const PaddedShape *padded = &group->stage->padded;
    for (int64_t first = 0; first < padded->length; first += group->softmax.tile) {
        ScoreBlock block = tile_row(group, first);
        Gemm gemm = {
            .y = scores_of(group, scores, TYPE_F32, block, false),
            .a = heads_of(group, a, block.queries, false),
            .b = heads_of(group, b, block.keys, true),
            .m = block.queries.count,
            .n = block.keys.count,
            .k = padded->head_size,
            .batches = group->softmax.matrices,
            .alpha = alpha,
            .tf32 = group->tf32,
        };
        if (!gemm_queue(group->context, &gemm, err))
            return false;
    }
    return true;
}

/* y = scores b, or scores' b. Each matmul has the whole sum for its rows of y, which are therefore
 * rounded once. */
static bool multiply_by_scores(const AttentionGroup *group, AttentionSlot y, void *scores,
                               bool transposed, AttentionSlot b, Error *err)
{
    const PaddedShape *padded = &group->stage->padded;
    for (int64_t first = 0; first < padded->length; first += group->softmax.tile) {
        ScoreBlock block = transposed ? tile_column(group, first) : tile_row(group, first);
        Range rows = transposed ? block.keys : block.queries;
        Range terms = transposed ? block.queries : block.keys;
        Gemm gemm = {
            .y = heads_of(group, y, rows, false),
            .a = scores_of(group, scores, group->softmax.type, block, transposed),
            .b = heads_of(group, b, terms, false),
            .m = rows.count,
            .n = padded->head_size,
            .k = terms.count,
            .batches = group->softmax.matrices,
            .alpha = 1,
            .tf32 = group->tf32,
        };
        if (!gemm_queue(group->context, &gemm, err))
            return false;
    }
    return true;
}

static bool queue_group(AttentionGroup *group, KernelId kernel, Error *err)
{
    SoftmaxArguments *a = &group->softmax;
    int64_t blocks = blocks_for_warps((int64_t)a->matrices * a->padded.length);
    if (!multiply_to_scores(group, a->scores, SLOT_Q, SLOT_K, a->scale, err))
        return false;
    if (kernel == KERNEL_ATTENTION)
        return launch_kernel(group->context, "attention_softmax_kernel", blocks, a, err) &&
               multiply_by_scores(group, SLOT_Y, a->probabilities, false, SLOT_V, err);
    if (!multiply_to_scores(group, a->dprobabilities, SLOT_DY, SLOT_V, 1, err))
        return false;
    if (!launch_kernel(group->context, "attention_softmax_gradient_kernel", blocks, a, err))
        return false;
    if (!multiply_by_scores(group, SLOT_DV, a->probabilities, true, SLOT_DY, err))
        return false;
    if (!multiply_by_scores(group, SLOT_DK, a->dscores, true, SLOT_Q, err))
        return false;
    return multiply_by_scores(group, SLOT_DQ, a->dscores, false, SLOT_K, err);
}

static SoftmaxArguments softmax_arguments(LaunchContext *context, const Call *call,
                                          const AttentionStaging *stage, int64_t scores)
{
    const AttentionParameters *parameters = call->parameters;
    DataType type = stage->format.type;
    SoftmaxArguments a = {
        .padded = stage->padded,
        .tile = parameters->causal ? causal_tile(stage->padded.length) : stage->padded.length,
        .logsumexp = stage->slots[SLOT_LOGSUMEXP],
        .place = call->in[ATTENTION_PLACE].data,
        .token_indices = call->in[ATTENTION_TOKEN_INDICES].data,
        .longest = (uint32_t)parameters->longest,
        .dropout = parameters->dropout,
        .type = type,
        .causal = parameters->causal,
        .y = stage->slots[SLOT_Y],
        .dy = stage->slots[SLOT_DY],
        .scale = 1 / sqrtf((float)stage->padded.head_size),
    };
    a.scores = launch_scratch(context, scores * sizeof(float));
    a.probabilities = launch_scratch(context, scores * type_bytes(type));
    if (call->kernel == KERNEL_ATTENTION_GRADIENT) {
        a.dprobabilities = launch_scratch(context, scores * sizeof(float));
        a.dscores = launch_scratch(context, scores * type_bytes(type));
    }
    return a;
}

bool attention_plain(LaunchContext *context, const Call *call, Error *err)
{
    AttentionStaging stage = stage_call(context, call, PADDED_NHSD);
    int64_t matrices = (int64_t)stage.padded.sequences * stage.padded.heads;
    int64_t square = (int64_t)stage.padded.length * stage.padded.length;
    int64_t groups = divide_up(matrices, smaller(larger(GROUP_SCORES / square, 1), GROUP_MATRICES));
    int64_t size = divide_up(matrices, groups);
    AttentionGroup group = {context, &stage, call->tf32,
                            softmax_arguments(context, call, &stage, size * square)};
    if (!stage_unpack(context, &stage, err))
        return false;
    for (int64_t first = 0; first < matrices; first += size) {
        group.softmax.first_matrix = (uint32_t)first;
        group.softmax.matrices = (uint32_t)smaller(size, matrices - first);
        if (!queue_group(&group, call->kernel, err))
            return false;
    }
    return stage_pack(context, &stage, err);
}
