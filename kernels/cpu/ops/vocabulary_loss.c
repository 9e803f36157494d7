/* The rows that have a target are gathered into tiles. A tile takes three GEMMs, and between them
 * each row of its logits comes into the cache once, for the loss and dbias. */
#include "base/batch.h"
#include "kernels/cpu/gemm/packed.h"
#include "kernels/cpu/gemm/pairs.h"
#include "kernels/cpu/ops/loss.h"
#include "kernels/cpu/simd/partial_sums.h"

#include <assert.h>

enum {
    /* Each tile reads the embedding twice and passes over dembedding, so tiles are as tall as this
     * lets them be, up to where those passes no longer count. */
    MAX_LOGIT_BYTES = 52 << 20,
    MAX_TILE_ROWS = 384,
    MIN_SLICE_ROWS = 8,
};

typedef struct VocabularyLoss {
    const Call *call;
    int64_t vocabulary, channels; /* V and C */
    int64_t max_rows;             /* in a tile */
    int64_t *sources;             /* the rows of x that have a target */
    RowMetrics *metrics;          /* of each */
    Range tile;                   /* of those */
    MatrixView x;                 /* and then dx */
    MatrixView logits;            /* and then their gradients; bf16 where that is native */
    PartialSums dbias;            /* by slices of every tile */
} VocabularyLoss;

static MatrixView view_new(Scratch *scratch, int64_t rows, int64_t columns, bool bf16)
{
    Matrix matrix = matrix_new(scratch, rows, packed_depth(columns, bf16));
    return (MatrixView){{matrix.data, bf16}, matrix.stride * (bf16 ? 2 : 1)};
}

static VocabularyLoss vocabulary_of(const Call *call, CpuLaunch *launch)
{
    Shape embedding = call->in[1].shape;
    VocabularyLoss plan = {
        .call = call, .vocabulary = shape_rows(embedding), .channels = shape_columns(embedding)};
    bool bf16 = NATIVE_BF16 && typed_of(&call->in[0]).bf16;
    plan.max_rows = smaller(smaller(shape_rows(call->in[0].shape), MAX_TILE_ROWS),
                            larger(MAX_LOGIT_BYTES / (bf16 ? 2 : 4) / plan.vocabulary, GEMM_MR));
    Scratch *scratch = &launch->shared;
    plan.sources = SCRATCH_NEW(scratch, int64_t, shape_rows(call->in[0].shape));
    plan.metrics = SCRATCH_NEW(scratch, RowMetrics, shape_rows(call->in[0].shape));
    plan.x = view_new(scratch, plan.max_rows, plan.channels, bf16);
    plan.logits = view_new(scratch, plan.max_rows, plan.vocabulary, bf16);
    plan.dbias =
        partial_sums_new(launch, &call->out[3], slices_for(plan.max_rows, MIN_SLICE_ROWS), true);
    return plan;
}

static void add_row(float *to, const float *from, int64_t count)
{
    for (int64_t i = 0; i < count; i += LANES)
        vector_store(to + i, vector_load(to + i, count - i) + vector_load(from + i, count - i),
                     count - i);
}

/* `wide` has room for a row of bf16 logits in f32. */
static void score_row(const VocabularyLoss *plan, int64_t row, float *dbias, float *wide)
{
    const Call *call = plan->call;
    const int64_t source = plan->sources[plan->tile.first + row];
    const int32_t label = ((const int32_t *)call->in[3].data)[source];
    bool backward = call->out[1].data || call->out[2].data || dbias;
    TypedPointer stored = view_from(plan->logits, row, 0).pointer;
    float *logits = stored.bf16 ? wide : stored.data;
    if (stored.bf16)
        typed_copy(typed_of_floats(logits), stored, plan->vocabulary);
    const LossParameters parameters = loss_parameters_of(call);
    plan->metrics[plan->tile.first + row] = cross_entropy_row(
        &(CrossEntropy){.parameters = &parameters},
        (LossRow){source, plan->vocabulary, label, logits, backward ? logits : NULL});
    if (dbias)
        add_row(dbias, logits, plan->vocabulary);
    if (stored.bf16 && backward)
        typed_copy(stored, typed_of_floats(logits), plan->vocabulary);
}

static void score_slices(const void *context, Worker *worker)
{
    const VocabularyLoss *plan = context;
    float *wide = SCRATCH_NEW(&worker->scratch, float, plan->vocabulary);
    while (next_piece(worker)) {
        float *dbias = partial_sums_of(&plan->dbias, worker->piece).data;
        if (dbias && plan->tile.first == 0)
            memset(dbias, 0, plan->vocabulary * sizeof *dbias);
        const Range rows = worker_range(worker, plan->tile.count);
        for (int64_t row = rows.first; row < rows.first + rows.count; row++)
            score_row(plan, row, dbias, wide);
    }
}

static TypedPointer source_row(const VocabularyLoss *plan, const Tensor *tensor, int64_t row)
{
    return typed_from(typed_of(tensor), plan->sources[plan->tile.first + row] * plan->channels);
}

static void gather_x(const void *context, Range rows)
{
    const VocabularyLoss *plan = context;
    for (int64_t row = rows.first; row < rows.first + rows.count; row++)
        typed_copy(view_from(plan->x, row, 0).pointer, source_row(plan, &plan->call->in[0], row),
                   plan->channels);
}

static void scatter_dx(const void *context, Range rows)
{
    const VocabularyLoss *plan = context;
    for (int64_t row = rows.first; row < rows.first + rows.count; row++)
        typed_copy(source_row(plan, &plan->call->out[1], row), view_from(plan->x, row, 0).pointer,
                   plan->channels);
}

static void run_tile(CpuLaunch *launch, const VocabularyLoss *plan)
{
    const Call *call = plan->call;
    const int64_t rows = plan->tile.count;
    const int64_t channels = plan->channels;
    const Operand x = {plan->x, false};
    const MatrixView embedding = {typed_of(&call->in[1]), channels};
    const MatrixView dembedding = {typed_of(&call->out[2]), channels};
    const MatrixView so_far = {typed_of_floats(plan->tile.first ? call->out[2].data : NULL),
                               channels};
    for_each_range(launch, rows, channels, gather_x, plan);
    packed_multiply(launch, &(PackedGemm){plan->logits, x, .b = {embedding, true}, .rows = rows,
                                          .columns = plan->vocabulary, .depth = channels,
                                          .addend.pointer = typed_of(&call->in[2])});
    for_each_piece(launch, plan->dbias.slices, score_slices, plan);
    if (dembedding.pointer.data)
        packed_multiply(launch, &(PackedGemm){dembedding, .a = {plan->logits, true}, .b = x,
                                              .rows = plan->vocabulary, .columns = channels,
                                              .depth = rows, .addend = so_far});
    if (!call->out[1].data)
        return;
    packed_multiply(launch,
                    &(PackedGemm){plan->x, .a = {plan->logits, false}, .b = {embedding, false},
                                  .rows = rows, .columns = channels, .depth = plan->vocabulary});
    for_each_range(launch, rows, channels, scatter_dx, plan);
}

static void clear(const Tensor *tensor)
{
    if (tensor->data)
        memset(tensor->data, 0, shape_bytes(tensor->shape));
}

/* Returns how many there are. Rows of dx without one are zeros. */
static int64_t find_targets(const VocabularyLoss *plan)
{
    const Call *call = plan->call;
    const int32_t *labels = call->in[3].data;
    const Tensor *dx = &call->out[1];
    assert(plan->sources);
    int64_t targets = 0;
    for (int64_t row = 0; row < shape_rows(call->in[0].shape); row++) {
        if (labels[row] != NO_TARGET)
            plan->sources[targets++] = row;
        else if (dx->data)
            memset(typed_from(typed_of(dx), row * plan->channels).data, 0,
                   plan->channels * type_bytes(dx->shape.type));
    }
    return targets;
}

void CPU_KERNEL(vocabulary_loss)(const Call *call, CpuLaunch *launch)
{
    VocabularyLoss plan = vocabulary_of(call, launch);
    int64_t targets = launch->sizing ? plan.max_rows : find_targets(&plan);
    int64_t tiles = divide_up(targets, plan.max_rows);
    for (int64_t tile = 0; tile < tiles; tile++) {
        plan.tile = range_part(targets, tiles, tile);
        run_tile(launch, &plan);
    }
    if (targets > 0) {
        partial_sums_combine(launch, &plan.dbias);
    } else {
        clear(&call->out[2]);
        clear(&call->out[3]);
    }
    if (!launch->sizing)
        metrics_store(&call->out[0], plan.metrics, targets);
}
