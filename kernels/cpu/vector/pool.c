/* Max and average pooling. Gradients are added into a zeroed dx, window by window. */
#include "kernels/cpu/convolution.h"
#include "kernels/cpu/vector/activation.h"

/* One vector of channels of one window, clipped to the image. */
typedef struct Patch {
    float *x; /* the first cell in the image; of dx for a gradient */
    int64_t rows, columns, row_stride, column_stride;
    int32_t first_cell, cells_per_row;
    float area;
    float *y; /* or dy */
    uint8_t *choice;
    int64_t left;
} Patch;

INLINE float *patch_at(const Patch *patch, int64_t row, int64_t column)
{
    return patch->x + row * patch->row_stride + column * patch->column_stride;
}

INLINE int32_t patch_cell(const Patch *patch, int64_t row, int64_t column)
{
    return (int32_t)(patch->first_cell + row * patch->cells_per_row + column);
}

INLINE Patch patch_of(const Image *x, const Window *window, int64_t n, int64_t p, int64_t q)
{
    int64_t top = p * window->stride[0] - window->padding[0];
    int64_t side = q * window->stride[1] - window->padding[1];
    int64_t row = larger(top, 0);
    int64_t column = larger(side, 0);
    return (Patch){
        .x = image_pixel(x, n, row, column),
        .rows = smaller(top + window->size[0], x->height) - row,
        .columns = smaller(side + window->size[1], x->width) - column,
        .row_stride = x->width * x->channels,
        .column_stride = x->channels,
        .first_cell = (int32_t)((row - top) * window->size[1] + column - side),
        .cells_per_row = window->size[1],
        .area = (float)window->size[0] * (float)window->size[1],
    };
}

INLINE void for_each_patch(void (*visit)(const Patch *), const Window *window, Image x, Image y,
                           uint8_t *choice)
{
    for (int64_t n = 0; n < y.samples; n++) {
        for (int64_t p = 0; p < y.height; p++) {
            for (int64_t q = 0; q < y.width; q++) {
                const Patch first = patch_of(&x, window, n, p, q);
                for (int64_t c = 0; c < y.channels; c += LANES) {
                    Patch patch = first;
                    patch.x += c;
                    patch.y = image_pixel(&y, n, p, q) + c;
                    patch.choice = choice ? choice + (patch.y - y.data) : NULL;
                    patch.left = y.channels - c;
                    visit(&patch);
                }
            }
        }
    }
}

static inline void take_maximum(const Patch *patch)
{
    Maximum best = {vector_of(-INFINITY), integers_of(patch->first_cell)};
    for (int64_t r = 0; r < patch->rows; r++)
        for (int64_t s = 0; s < patch->columns; s++)
            best = maximum_with(best, vector_load(patch_at(patch, r, s), patch->left),
                                patch_cell(patch, r, s));
    vector_store(patch->y, best.value, patch->left);
    if (patch->choice)
        bytes_store(patch->choice, best.cell, patch->left);
}

/* Sums each row as floats and the rows as doubles, since a global pool's window is a whole image.
 */
static inline void take_average(const Patch *patch)
{
    Totals total = {0};
    for (int64_t r = 0; r < patch->rows; r++) {
        Vector sum = {0};
        for (int64_t s = 0; s < patch->columns; s++)
            sum += vector_load(patch_at(patch, r, s), patch->left);
        totals_add(&total, sum);
    }
    vector_store(patch->y, totals_round(&total) / patch->area, patch->left);
}

INLINE void add_to(float *to, Vector value, int64_t left)
{
    vector_store(to, vector_load(to, left) + value, left);
}

static inline void spread_maximum(const Patch *patch)
{
    Vector dy = vector_load(patch->y, patch->left);
    Integers chosen = bytes_load(patch->choice, patch->left);
    for (int64_t r = 0; r < patch->rows; r++)
        for (int64_t s = 0; s < patch->columns; s++)
            add_to(patch_at(patch, r, s), vector_where(chosen == patch_cell(patch, r, s), dy),
                   patch->left);
}

static inline void spread_average(const Patch *patch)
{
    Vector share = vector_load(patch->y, patch->left) / patch->area;
    for (int64_t r = 0; r < patch->rows; r++)
        for (int64_t s = 0; s < patch->columns; s++)
            add_to(patch_at(patch, r, s), share, patch->left);
}

static Image zeroed(const Tensor *tensor)
{
    memset(tensor->data, 0, shape_bytes(tensor->shape));
    return image_of(tensor);
}

static void run_max_pool(const Call *call, void *scratch)
{
    (void)scratch;
    for_each_patch(take_maximum, call->parameters, image_of(&call->in[0]), image_of(&call->out[0]),
                   call->out[1].data);
}

static void run_max_pool_gradient(const Call *call, void *scratch)
{
    (void)scratch;
    for_each_patch(spread_maximum, call->parameters, zeroed(&call->out[0]), image_of(&call->in[0]),
                   call->in[1].data);
}

static void run_avg_pool(const Call *call, void *scratch)
{
    (void)scratch;
    for_each_patch(take_average, call->parameters, image_of(&call->in[0]), image_of(&call->out[0]),
                   NULL);
}

static void run_avg_pool_gradient(const Call *call, void *scratch)
{
    (void)scratch;
    for_each_patch(spread_average, call->parameters, zeroed(&call->out[0]), image_of(&call->in[0]),
                   NULL);
}

CPU_KERNEL(max_pool) = {.run = run_max_pool};
CPU_KERNEL(max_pool_gradient) = {.run = run_max_pool_gradient};
CPU_KERNEL(avg_pool) = {.run = run_avg_pool};
CPU_KERNEL(avg_pool_gradient) = {.run = run_avg_pool_gradient};
