/* The rows that have a target are gathered into tiles. A tile takes three products, and between
 * them each row of its logits comes into the cache once, for the bias, the loss and dbias. */
#include "base/batch.h"
#include "kernels/cpu/vector/loss.h"
#include "kernels/cpu/vector/packed.h"

#include <assert.h>

enum {
    /* Each tile reads the table twice and passes over dtable, so tiles are as tall as this lets
     * them be, up to where those passes no longer count. */
    MAX_LOGITS = 13 << 20,
    MAX_TILE_ROWS = 384,
};

typedef struct Vocabulary {
    const Call *call;
    int64_t words, channels; /* V and C */
    int64_t most_rows;       /* in a tile */
    int64_t rows;            /* in this one */
    int64_t *sources;        /* where each is in x */
    Matrix x;                /* and then dx */
    Matrix logits;           /* and then their gradients */
    float *space;
    int64_t scratch_bytes;
} Vocabulary;

static Vocabulary vocabulary_of(const Call *call, void *memory)
{
    Shape table = call->in[1].shape;
    Vocabulary plan = {.call = call, .words = shape_rows(table), .channels = shape_columns(table)};
    plan.most_rows = smaller(smaller(shape_rows(call->in[0].shape), MAX_TILE_ROWS),
                             larger(MAX_LOGITS / plan.words, BLOCK_ROWS));
    Scratch scratch = {.base = memory};
    plan.sources = SCRATCH_NEW(&scratch, int64_t, plan.most_rows);
    plan.x = matrix_new(&scratch, plan.most_rows, plan.channels);
    plan.logits = matrix_new(&scratch, plan.most_rows, plan.words);
    plan.space = packed_space_new(&scratch);
    plan.scratch_bytes = scratch.bytes;
    return plan;
}

static int64_t vocabulary_scratch_bytes(const Call *call)
{
    return vocabulary_of(call, NULL).scratch_bytes;
}

static Operand operand_of(Matrix matrix, bool transposed)
{
    return (Operand){sheet_of(matrix), transposed};
}

static void add_row(float *to, const float *from, int64_t count)
{
    for (int64_t i = 0; i < count; i += LANES)
        vector_store(to + i, vector_load(to + i, count - i) + vector_load(from + i, count - i),
                     count - i);
}

static void add_losses(double *metrics, const Vocabulary *plan)
{
    const Call *call = plan->call;
    const float *bias = call->in[2].data;
    const int32_t *labels = call->in[3].data;
    float *dbias = call->out[3].data;
    bool backward = call->out[1].data || call->out[2].data || dbias;
    const CrossEntropy loss = {.parameters = call->parameters};
    for (int64_t i = 0; i < plan->rows; i++) {
        float *logits = matrix_at(plan->logits, i, 0);
        if (bias)
            add_row(logits, bias, plan->words);
        cross_entropy_add(metrics, &loss,
                          (LossRow){plan->sources[i], plan->words, labels[plan->sources[i]], logits,
                                    backward ? logits : NULL});
        if (dbias)
            add_row(dbias, logits, plan->words);
    }
}

static void run_tile(double *metrics, const Vocabulary *plan, bool first)
{
    const Call *call = plan->call;
    int64_t channels = plan->channels;
    Matrix table = {call->in[1].data, channels};
    Matrix dtable = {call->out[2].data, channels};
    Flow dx = flow_of(&call->out[1]);
    for (int64_t i = 0; i < plan->rows; i++)
        flow_copy(flow_of_floats(matrix_at(plan->x, i, 0)),
                  flow_from(flow_of(&call->in[0]), plan->sources[i] * channels), channels);
    packed_multiply(&(PackedProduct){sheet_of(plan->logits), operand_of(plan->x, false),
                                     operand_of(table, true), .rows = plan->rows,
                                     .columns = plan->words, .depth = channels},
                    plan->space);
    add_losses(metrics, plan);
    if (dtable.data)
        packed_multiply(
            &(PackedProduct){sheet_of(dtable), operand_of(plan->logits, true),
                             operand_of(plan->x, false), .rows = plan->words, .columns = channels,
                             .depth = plan->rows,
                             .addend = {flow_of_floats(first ? NULL : dtable.data), channels}},
            plan->space);
    if (!dx.data)
        return;
    packed_multiply(&(PackedProduct){sheet_of(plan->x), operand_of(plan->logits, false),
                                     operand_of(table, false), .rows = plan->rows,
                                     .columns = channels, .depth = plan->words},
                    plan->space);
    for (int64_t i = 0; i < plan->rows; i++)
        flow_copy(flow_from(dx, plan->sources[i] * channels),
                  flow_of_floats(matrix_at(plan->x, i, 0)), channels);
}

static void clear(const Tensor *tensor)
{
    if (tensor->data)
        memset(tensor->data, 0, shape_bytes(tensor->shape));
}

static void run_vocabulary_loss(const Call *call, void *scratch)
{
    assert(scratch);
    Vocabulary plan = vocabulary_of(call, scratch);
    const int32_t *labels = call->in[3].data;
    int64_t targets = 0;
    for (int64_t i = 0; i < shape_rows(call->in[0].shape); i++)
        targets += labels[i] != NO_TARGET;
    clear(&call->out[1]);
    clear(&call->out[3]);
    if (targets == 0)
        clear(&call->out[2]);

    double metrics[METRIC_COUNT] = {0};
    int64_t tiles = divide_up(targets, plan.most_rows);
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
