/* The rows that have a target are gathered into tiles. A tile takes three GEMMs, and between them
 * each row of its logits comes into the cache once, for the loss and dbias. */
#include "base/batch.h"
#include "kernels/cpu/gemm/packed.h"
#include "kernels/cpu/gemm/pairs.h"
#include "kernels/cpu/ops/loss.h"

#include <assert.h>

enum {
    /* Each tile reads the embedding twice and passes over dembedding, so tiles are as tall as this
     * lets them be, up to where those passes no longer count. */
    MAX_LOGIT_BYTES = 52 << 20,
    MAX_TILE_ROWS = 384,
};

typedef struct VocabularyLoss {
    const Call *call;
    int64_t vocabulary, channels; /* V and C */
    int64_t max_rows;             /* in a tile */
    int64_t rows;                 /* in this one */
    int64_t *sources;             /* where each is in x */
    MatrixView x;                 /* and then dx */
    MatrixView logits;            /* and then their gradients; bf16 where that is native */
    float *row;                   /* of bf16 logits, widened */
    float *space;
    int64_t scratch_bytes;
} VocabularyLoss;

static MatrixView view_new(Scratch *scratch, int64_t rows, int64_t columns, bool bf16)
{
    Matrix matrix = matrix_new(scratch, rows, packed_depth(columns, bf16));
    return (MatrixView){{matrix.data, bf16}, matrix.stride * (bf16 ? 2 : 1)};
}

static VocabularyLoss vocabulary_of(const Call *call, void *memory)
{
    Shape embedding = call->in[1].shape;
    VocabularyLoss plan = {
        .call = call, .vocabulary = shape_rows(embedding), .channels = shape_columns(embedding)};
    bool bf16 = NATIVE_BF16 && typed_of(&call->in[0]).bf16;
    plan.max_rows = smaller(smaller(shape_rows(call->in[0].shape), MAX_TILE_ROWS),
                            larger(MAX_LOGIT_BYTES / (bf16 ? 2 : 4) / plan.vocabulary, GEMM_MR));
    Scratch scratch = {.base = memory};
    plan.sources = SCRATCH_NEW(&scratch, int64_t, plan.max_rows);
    plan.x = view_new(&scratch, plan.max_rows, plan.channels, bf16);
    plan.logits = view_new(&scratch, plan.max_rows, plan.vocabulary, bf16);
    plan.row = SCRATCH_NEW(&scratch, float, bf16 ? plan.vocabulary : 0);
    plan.space = packed_space_new(&scratch);
    plan.scratch_bytes = scratch.bytes;
    return plan;
}

static int64_t vocabulary_scratch_bytes(const Call *call)
{
    return vocabulary_of(call, NULL).scratch_bytes;
}

static void add_row(float *to, const float *from, int64_t count)
{
    for (int64_t i = 0; i < count; i += LANES)
        vector_store(to + i, vector_load(to + i, count - i) + vector_load(from + i, count - i),
                     count - i);
}

static void add_losses(double *metrics, const VocabularyLoss *plan)
{
    const Call *call = plan->call;
    const int32_t *labels = call->in[3].data;
    float *dbias = call->out[3].data;
    bool backward = call->out[1].data || call->out[2].data || dbias;
    const CrossEntropy loss = {.parameters = call->parameters};
    for (int64_t i = 0; i < plan->rows; i++) {
        TypedPointer stored = view_from(plan->logits, i, 0).pointer;
        float *logits = stored.bf16 ? plan->row : stored.data;
        if (stored.bf16)
            typed_copy(typed_of_floats(logits), stored, plan->vocabulary);
        cross_entropy_add(metrics, &loss,
                          (LossRow){plan->sources[i], plan->vocabulary, labels[plan->sources[i]],
                                    logits, backward ? logits : NULL});
        if (dbias)
            add_row(dbias, logits, plan->vocabulary);
        if (stored.bf16 && backward)
            typed_copy(stored, typed_of_floats(logits), plan->vocabulary);
    }
}

static void run_tile(double *metrics, const VocabularyLoss *plan, bool first)
{
    const Call *call = plan->call;
    int64_t channels = plan->channels;
    const Operand x = {plan->x, false};
    const MatrixView embedding = {typed_of(&call->in[1]), channels};
    const MatrixView dembedding = {typed_of(&call->out[2]), channels};
    TypedPointer dx = typed_of(&call->out[1]);
    for (int64_t i = 0; i < plan->rows; i++)
        typed_copy(view_from(plan->x, i, 0).pointer,
                   typed_from(typed_of(&call->in[0]), plan->sources[i] * channels), channels);
    packed_multiply(&(PackedGemm){plan->logits, x, .b = {embedding, true}, .rows = plan->rows,
                                  .columns = plan->vocabulary, .depth = channels,
                                  .addend.pointer = typed_of(&call->in[2])},
                    plan->space);
    add_losses(metrics, plan);
    const MatrixView so_far = {typed_of_floats(first ? NULL : dembedding.pointer.data), channels};
    if (dembedding.pointer.data)
        packed_multiply(&(PackedGemm){dembedding, .a = {plan->logits, true}, .b = x,
                                      .rows = plan->vocabulary, .columns = channels,
                                      .depth = plan->rows, .addend = so_far},
                        plan->space);
    if (!dx.data)
        return;
    packed_multiply(&(PackedGemm){plan->x, .a = {plan->logits, false}, .b = {embedding, false},
                                  .rows = plan->rows, .columns = channels,
                                  .depth = plan->vocabulary},
                    plan->space);
    for (int64_t i = 0; i < plan->rows; i++)
        typed_copy(typed_from(dx, plan->sources[i] * channels), view_from(plan->x, i, 0).pointer,
                   channels);
}

static void clear(const Tensor *tensor)
{
    if (tensor->data)
        memset(tensor->data, 0, shape_bytes(tensor->shape));
}

static void run_vocabulary_loss(const Call *call, void *scratch)
{
    assert(scratch);
    VocabularyLoss plan = vocabulary_of(call, scratch);
    const int32_t *labels = call->in[3].data;
    int64_t targets = 0;
    for (int64_t i = 0; i < shape_rows(call->in[0].shape); i++)
        targets += labels[i] != NO_TARGET;
    clear(&call->out[1]);
    clear(&call->out[3]);
    if (targets == 0)
        clear(&call->out[2]);

    double metrics[METRIC_COUNT] = {0};
    int64_t tiles = divide_up(targets, plan.max_rows);
    for (int64_t tile = 0, row = 0; tile < tiles; tile++) {
        int64_t count = range_part(targets, tiles, tile).count;
        for (plan.rows = 0; plan.rows < count; row++)
            if (labels[row] != NO_TARGET)
                plan.sources[plan.rows++] = row;
        run_tile(metrics, &plan, tile == 0);
    }
    metrics_store(&call->out[0], metrics);
}

CPU_KERNEL(vocabulary_loss) = {.run = run_vocabulary_loss,
                               .scratch_bytes = vocabulary_scratch_bytes};
