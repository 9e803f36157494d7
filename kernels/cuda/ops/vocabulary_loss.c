/* cuBLASLt's fastest code wants aligned sizes, so the vocabulary is padded in a copy of the
 * embedding. Its rows of zeros keep the padding's gradients out of dx. An embedding that needs
 * neither padding nor rounding is read in place. */
#include "kernels/cuda/ops/vocabulary_loss.h"

#include "kernels/cuda/common/sums.h"
#include "kernels/cuda/vendor/gemm.h"

enum {
    CLASS_MULTIPLE = 64,
    ROW_MULTIPLE = 128,
    /* Each tile reads and writes all of dembedding, which at these sizes hides behind its
     * matmul. */
    MAX_TILE_ROWS = 8192,
    TILE_BYTES_PER_SM = 9 << 20, /* since small GPUs have little memory */
};

enum { IN_X, IN_EMBEDDING, IN_BIAS, IN_LABELS };
enum { OUT_METRICS, OUT_DX, OUT_DEMBEDDING, OUT_DBIAS };

typedef struct VocabularyHead {
    const Call *call;
    VocabularyArguments arguments;
    DataType type;
    int64_t width;
    GemmMatrix embedding; /* [stride, width] */
    bool copies;          /* the call's embedding to that one */
    GemmMatrix logits;    /* [a tile's rows, stride] */
    int64_t aligned;      /* the classes, rounded down */
    GemmMatrix tail;      /* [CLASS_MULTIPLE, width]: dembedding from there on, with the padding */
} VocabularyHead;

static GemmMatrix scratch_matrix(LaunchContext *context, DataType type, int64_t rows,
                                 int64_t columns)
{
    void *data = launch_scratch(context, rows * columns * type_bytes(type));
    return (GemmMatrix){.data = data, .type = type, .stride = columns};
}

static GemmMatrix rows_from(Tensor tensor, int64_t top)
{
    GemmMatrix matrix = matrix_of(tensor, false);
    matrix.offset = top * matrix.stride;
    return matrix;
}

static GemmMatrix transposed(GemmMatrix matrix, int64_t left)
{
    matrix.transposed = true;
    matrix.offset = left;
    return matrix;
}

static bool copy_rows(LaunchContext *context, GemmMatrix y, int64_t y_rows, GemmMatrix x,
                      int64_t x_rows, Error *err)
{
    PadArguments a = {
        .y = context->dry_run ? NULL : matrix_start(&y),
        .x = x.data,
        .x_count = x_rows * y.stride,
        .y_count = y_rows * y.stride,
        .x_type = x.type,
    };
    return launch_elementwise(context, "pad", vector_format(y.type, y.stride), y_rows * y.stride,
                              &a, err);
}

/* Adds a tile's part to the gradients of `count` classes from `first` on. */
static bool add_to_dembedding(LaunchContext *context, const VocabularyHead *head, GemmMatrix y,
                              int64_t first, int64_t count, int64_t rows, Error *err)
{
    int64_t top = head->arguments.top;
    Gemm gemm = {y,
                 transposed(head->logits, first),
                 rows_from(head->call->in[IN_X], top),
                 count,
                 head->width,
                 rows,
                 .alpha = 1,
                 .accumulate = top > 0,
                 .tf32 = head->call->tf32};
    return !count || gemm_queue(context, &gemm, err);
}

static bool queue_tile(LaunchContext *context, VocabularyHead *head, int64_t top, int64_t rows,
                       Error *err)
{
    const Call *call = head->call;
    VocabularyArguments *a = &head->arguments;
    int64_t stride = head->logits.stride;
    a->top = top;
    a->mapping = row_mapping_choose(SHAPE(head->type, rows, stride));
    Gemm logits = {head->logits,
                   rows_from(call->in[IN_X], top),
                   transposed(head->embedding, 0),
                   rows,
                   stride,
                   head->width,
                   .alpha = 1,
                   .tf32 = call->tf32};
    if (!gemm_queue(context, &logits, err) ||
        !launch_variant(context, "vocabulary_loss", a->mapping.format,
                        row_mapping_blocks(a->mapping), a, err))
        return false;

    BiasGradientArguments dbias = {.dbias = call->out[OUT_DBIAS].data,
                                   .dy = a->logits,
                                   .columns = a->classes,
                                   .accumulate = top > 0};
    if (dbias.dbias && !bias_gradient_queue(context, &dbias, SHAPE(head->type, rows, stride), err))
        return false;
    if (call->out[OUT_DX].data) {
        Gemm dx = {rows_from(call->out[OUT_DX], top),
                   head->logits,
                   head->embedding,
                   rows,
                   head->width,
                   stride,
                   .alpha = 1,
                   .tf32 = call->tf32};
        if (!gemm_queue(context, &dx, err))
            return false;
    }
    Tensor dembedding = call->out[OUT_DEMBEDDING];
    return !dembedding.data || (add_to_dembedding(context, head, rows_from(dembedding, 0), 0,
                                                  head->aligned, rows, err) &&
                                add_to_dembedding(context, head, head->tail, head->aligned,
                                                  stride - head->aligned, rows, err));
}

static int64_t max_tile_rows(const Gpu *gpu, int64_t row_bytes)
{
    int64_t bytes = (int64_t)gpu->processors * TILE_BYTES_PER_SM;
    int64_t rows = smaller(bytes / row_bytes, MAX_TILE_ROWS);
    return rows < ROW_MULTIPLE ? larger(rows, 1) : rows / ROW_MULTIPLE * ROW_MULTIPLE;
}

static VocabularyHead head_start(LaunchContext *context, const Call *call, int64_t stride,
                                 int64_t tile_rows)
{
    Shape x = call->in[IN_X].shape;
    int64_t classes = shape_rows(call->in[IN_EMBEDDING].shape);
    VocabularyHead head = {.call = call,
                           .type = x.type,
                           .width = shape_columns(x),
                           .aligned = classes - classes % CLASS_MULTIPLE};
    head.copies = stride != classes || call->in[IN_EMBEDDING].shape.type != x.type;
    head.embedding = head.copies ? scratch_matrix(context, x.type, stride, head.width)
                                 : rows_from(call->in[IN_EMBEDDING], 0);
    head.logits = scratch_matrix(context, x.type, tile_rows, stride);
    head.tail = scratch_matrix(context, TYPE_F32, CLASS_MULTIPLE, head.width);
    head.arguments = (VocabularyArguments){
        .loss.metrics = call->out[OUT_METRICS].data,
        .loss.row_metrics = launch_scratch(context, sizeof(float) * METRIC_COUNT * shape_rows(x)),
        .loss.labels = call->in[IN_LABELS].data,
        .loss.loss_scale_exponent = call->in[LOSS_SCALE_INPUT].data,
        .loss.parameters = *(const LossParameters *)call->parameters,
        .loss.mapping.rows = shape_rows(x),
        .logits = head.logits.data,
        .bias = call->in[IN_BIAS].data,
        .classes = classes,
        .writes_gradient =
            call->out[OUT_DX].data || call->out[OUT_DEMBEDDING].data || call->out[OUT_DBIAS].data,
    };
    return head;
}

bool cuda_vocabulary_loss_kernel(LaunchContext *context, const Call *call, Error *err)
{
    int64_t rows = shape_rows(call->in[IN_X].shape);
    int64_t classes = shape_rows(call->in[IN_EMBEDDING].shape);
    int64_t stride = round_up(classes, CLASS_MULTIPLE);
    int64_t most =
        smaller(rows, max_tile_rows(context->gpu, stride * type_bytes(call->in[IN_X].shape.type)));
    VocabularyHead head = head_start(context, call, stride, most);
    if (head.copies && !copy_rows(context, head.embedding, stride,
                                  rows_from(call->in[IN_EMBEDDING], 0), classes, err))
        return false;

    int64_t even = smaller(most, round_up(divide_up(rows, divide_up(rows, most)), ROW_MULTIPLE));
    for (int64_t top = 0; top < rows; top += even)
        if (!queue_tile(context, &head, top, smaller(even, rows - top), err))
            return false;
    Tensor dembedding = call->out[OUT_DEMBEDDING];
    int64_t left = classes - head.aligned;
    return (!dembedding.data ||
            copy_rows(context, rows_from(dembedding, head.aligned), left, head.tail, left, err)) &&
           launch_kernel(context, "loss_total_kernel", METRIC_COUNT, &head.arguments.loss, err);
}
