/* Max and average pooling. A gradient is added up window by window, in f32, for one sample at a
 * time. */
#include "kernels/cpu/convolution.h"
#include "kernels/cpu/ops/activation.h"

/* One vector of channels of one window, clipped to the image. */
typedef struct PoolPatch {
    TypedPointer x, y;  /* or the sums for dx, and dy */
    int64_t x_at, y_at; /* the first cell in the image, and the result */
    int64_t rows, columns, row_stride, column_stride;
    int32_t first_cell, cells_per_row;
    float area;
    uint8_t *argmax;
    int64_t left;
} PoolPatch;

INLINE int64_t patch_at(const PoolPatch *patch, int64_t row, int64_t column)
{
    return patch->x_at + row * patch->row_stride + column * patch->column_stride;
}

INLINE int32_t patch_cell(const PoolPatch *patch, int64_t row, int64_t column)
{
    return (int32_t)(patch->first_cell + row * patch->cells_per_row + column);
}

INLINE PoolPatch patch_of(const Image *x, const Window *window, int64_t p, int64_t q)
{
    int64_t top = p * window->stride[0] - window->padding[0];
    int64_t side = q * window->stride[1] - window->padding[1];
    int64_t row = larger(top, 0);
    int64_t column = larger(side, 0);
    return (PoolPatch){
        .x_at = image_offset(x, 0, row, column),
        .rows = smaller(top + window->size[0], x->height) - row,
        .columns = smaller(side + window->size[1], x->width) - column,
        .row_stride = x->width * x->channels,
        .column_stride = x->channels,
        .first_cell = (int32_t)((row - top) * window->size[1] + column - side),
        .cells_per_row = window->size[1],
        .area = (float)window->size[0] * (float)window->size[1],
    };
}

/* The tensors of a pool, forward or backward. */
typedef struct PoolKernel {
    const Window *window;
    const Tensor *x, *y; /* or dx and dy */
    uint8_t *argmax;
} PoolKernel;

typedef void Visit(const PoolPatch *patch);

/* In some rows of y. `sample` stands for sample n of x. */
INLINE void for_each_patch(Visit *visit, PoolKernel pool, TypedPointer sample, int64_t n,
                           Range rows)
{
    const Image x = image_of(pool.x);
    const Image y = image_of(pool.y);
    for (int64_t p = rows.first; p < rows.first + rows.count; p++) {
        for (int64_t q = 0; q < y.width; q++) {
            PoolPatch patch = patch_of(&x, pool.window, p, q);
            patch.x = sample;
            patch.y = typed_of(pool.y);
            patch.y_at = image_offset(&y, n, p, q);
            patch.argmax = pool.argmax;
            for (patch.left = y.channels; patch.left > 0; patch.left -= LANES) {
                visit(&patch);
                patch.x_at += LANES;
                patch.y_at += LANES;
            }
        }
    }
}

static inline void window_max(const PoolPatch *patch)
{
    Maximum best = {vector_of(-INFINITY), integers_of(patch->first_cell)};
    for (int64_t r = 0; r < patch->rows; r++)
        for (int64_t s = 0; s < patch->columns; s++)
            best = maximum_with(best, typed_load(patch->x, patch_at(patch, r, s), patch->left),
                                patch_cell(patch, r, s));
    typed_store(patch->y, patch->y_at, best.value, patch->left);
    if (patch->argmax)
        bytes_store(patch->argmax + patch->y_at, best.cell, patch->left);
}

/* Sums each row as floats and the rows as doubles, since a global pool's window is a whole image.
 */
static inline void window_average(const PoolPatch *patch)
{
    Totals total = {0};
    for (int64_t r = 0; r < patch->rows; r++) {
        Vector sum = {0};
        for (int64_t s = 0; s < patch->columns; s++)
            sum += typed_load(patch->x, patch_at(patch, r, s), patch->left);
        totals_add(&total, sum);
    }
    typed_store(patch->y, patch->y_at, totals_round(&total) / patch->area, patch->left);
}

INLINE void add_to(const PoolPatch *patch, int64_t row, int64_t column, Vector value)
{
    float *sum = (float *)patch->x.data + patch_at(patch, row, column);
    vector_store(sum, vector_load(sum, patch->left) + value, patch->left);
}

static inline void window_max_gradient(const PoolPatch *patch)
{
    Vector dy = typed_load(patch->y, patch->y_at, patch->left);
    Integers chosen = bytes_load(patch->argmax + patch->y_at, patch->left);
    for (int64_t r = 0; r < patch->rows; r++)
        for (int64_t s = 0; s < patch->columns; s++)
            add_to(patch, r, s, vector_where(chosen == patch_cell(patch, r, s), dy));
}

static inline void window_average_gradient(const PoolPatch *patch)
{
    Vector share = typed_load(patch->y, patch->y_at, patch->left) / patch->area;
    for (int64_t r = 0; r < patch->rows; r++)
        for (int64_t s = 0; s < patch->columns; s++)
            add_to(patch, r, s, share);
}

static int64_t sample_elements(const Tensor *tensor)
{
    return shape_elements(tensor->shape) / tensor->shape.dims[0];
}

/* The rows of y count through all samples. */
static void pool_rows(const void *context, Range rows)
{
    const Call *call = context;
    const PoolKernel pool = {call->parameters, &call->in[0], &call->out[0], call->out[1].data};
    const int64_t height = pool.y->shape.dims[1];
    for (int64_t row = rows.first; row < rows.first + rows.count; row++) {
        int64_t n = row / height;
        TypedPointer x = typed_from(typed_of(pool.x), n * sample_elements(pool.x));
        if (call->kernel == KERNEL_MAX_POOL)
            for_each_patch(window_max, pool, x, n, (Range){row % height, 1});
        else
            for_each_patch(window_average, pool, x, n, (Range){row % height, 1});
    }
}

void CPU_KERNEL(max_pool)(const Call *call, CpuLaunch *launch)
{
    int64_t rows = call->out[0].shape.dims[0] * call->out[0].shape.dims[1];
    for_each_range(launch, rows, divide_up(shape_elements(call->in[0].shape), rows), pool_rows,
                   call);
}

void CPU_KERNEL(avg_pool)(const Call *call, CpuLaunch *launch)
{
    CPU_KERNEL(max_pool)(call, launch);
}

static void unpool_samples(const void *context, Worker *worker)
{
    const Call *call = context;
    const PoolKernel pool = {call->parameters, &call->out[0], &call->in[0], call->in[1].data};
    const int64_t count = sample_elements(pool.x);
    const Range rows = {0, pool.y->shape.dims[1]};
    float *wide = SCRATCH_NEW(&worker->scratch, float, typed_of(pool.x).bf16 ? count : 0);
    while (next_piece(worker)) {
        const Range samples = worker_range(worker, pool.x->shape.dims[0]);
        for (int64_t n = samples.first; n < samples.first + samples.count; n++) {
            TypedPointer dx = typed_from(typed_of(pool.x), n * count);
            TypedPointer sums =
                typed_of_floats(memset(dx.bf16 ? wide : dx.data, 0, count * sizeof(float)));
            if (call->kernel == KERNEL_MAX_POOL_GRADIENT)
                for_each_patch(window_max_gradient, pool, sums, n, rows);
            else
                for_each_patch(window_average_gradient, pool, sums, n, rows);
            if (dx.bf16)
                typed_copy(dx, sums, count);
        }
    }
}

void CPU_KERNEL(max_pool_gradient)(const Call *call, CpuLaunch *launch)
{
    const Tensor *dx = &call->out[0];
    for_each_piece(launch, pieces_for(launch, dx->shape.dims[0], sample_elements(dx)),
                   unpool_samples, call);
}

void CPU_KERNEL(avg_pool_gradient)(const Call *call, CpuLaunch *launch)
{
    CPU_KERNEL(max_pool_gradient)(call, launch);
}
