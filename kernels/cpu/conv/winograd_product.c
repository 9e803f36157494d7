/* The 36 products of a step. They are so shallow that matrix_multiply's generality would cost a
 * tenth of their time, and here each can fetch the operands of the next. */
#include "kernels/cpu/conv/winograd.h"

enum { UNROLLED = 4 };

typedef Vector Sums[BLOCK_ROWS][BLOCK_VECTORS];

/* What one copy of the loop is specialised to. */
typedef struct WinogradGemmForm {
    int rows, vectors;
    bool transposed;
} WinogradGemmForm;

INLINE void fetch_floats(float *data, int64_t at, int64_t count)
{
    UNROLL
    for (int64_t i = 0; i < count; i += LINE_FLOATS)
        typed_prefetch(typed_of_floats(data), at + i);
}

INLINE void add_step(Sums sums, const float *a, int64_t across, const float *b,
                     WinogradGemmForm form)
{
    Vector b_row[BLOCK_VECTORS];
    UNROLL
    for (int v = 0; v < form.vectors; v++)
        b_row[v] = vector_load(b + v * LANES, LANES);
    UNROLL
    for (int i = 0; i < form.rows; i++) {
        UNROLL
        for (int v = 0; v < form.vectors; v++)
            sums[i][v] = vector_multiply_add(vector_of(a[i * across]), b_row[v], sums[i][v]);
    }
}

INLINE void store_sums(float *y, Sums sums, const PointProducts *all, WinogradGemmForm form,
                       bool add)
{
    const Planes planes = all->y;
    UNROLL
    for (int i = 0; i < form.rows; i++, y += planes.width) {
        fetch_floats(y, planes.plane_floats, form.vectors * LANES);
        UNROLL
        for (int v = 0; v < form.vectors; v++) {
            float *to = y + v * LANES;
            vector_store(to, add ? vector_load(to, LANES) + sums[i][v] : sums[i][v], LANES);
        }
    }
}

/* Each block fetches about its share of the next point's factors. */
INLINE void multiply_block(const PointProducts *all, int point, int64_t row, int64_t column,
                           WinogradGemmForm form)
{
    const int64_t rows = form.transposed ? all->channels : all->block->rows[point];
    const int64_t depth = form.transposed ? all->block->rows[point] : all->channels;
    const int64_t panel = form.vectors * LANES;
    const Matrix a = planes_matrix(all->a, point);
    const Matrix b = planes_matrix(all->b, point);
    const int64_t across = form.transposed ? 1 : a.stride;
    const int64_t along = form.transposed ? a.stride : 1;
    fetch_some(all->fetch);
    Sums sums;
    UNROLL
    for (int i = 0; i < form.rows; i++) {
        UNROLL
        for (int v = 0; v < form.vectors; v++)
            sums[i][v] = vector_of(0);
    }
    int64_t next_a = all->a.plane_floats + row * depth;
    int64_t next_b = all->b.plane_floats + column * depth + row * depth / rows * panel;
    const float *from_a = a.data + row * across;
    const float *from_b = b.data + column;
    for (int64_t left = depth / UNROLLED; left > 0; left--) {
        fetch_floats(a.data, next_a, (int64_t)UNROLLED * form.rows);
        fetch_floats(b.data, next_b, panel);
        next_a += (int64_t)UNROLLED * form.rows;
        next_b += panel;
        UNROLL
        for (int i = 0; i < UNROLLED; i++, from_a += along, from_b += b.stride)
            add_step(sums, from_a, across, from_b, form);
    }
    for (int64_t left = depth % UNROLLED; left > 0; left--, from_a += along, from_b += b.stride)
        add_step(sums, from_a, across, from_b, form);
    float *y = matrix_at(planes_matrix(all->y, point), row, column);
    if (all->add)
        store_sums(y, sums, all, form, true);
    else
        store_sums(y, sums, all, form, false);
}

INLINE void multiply_panel(const PointProducts *all, int point, int64_t column,
                           WinogradGemmForm form)
{
    const int64_t rows = form.transposed ? all->channels : all->block->rows[point];
    int64_t row = 0;
    form.rows = BLOCK_ROWS;
    for (; takes_tall_block(rows - row); row += BLOCK_ROWS)
        multiply_block(all, point, row, column, form);
    form.rows = SHORT_BLOCK_ROWS;
    for (; row < rows; row += SHORT_BLOCK_ROWS)
        multiply_block(all, point, row, column, form);
}

typedef void PanelMultiplier(const PointProducts *all, int point, int64_t column);

#define PANEL_MULTIPLIER(name, vectors)                                                \
    static void name(const PointProducts *all, int point, int64_t column)              \
    {                                                                                  \
        if (all->transposed)                                                           \
            multiply_panel(all, point, column, (WinogradGemmForm){0, vectors, true});  \
        else                                                                           \
            multiply_panel(all, point, column, (WinogradGemmForm){0, vectors, false}); \
    }
PANEL_MULTIPLIER(multiply_one, 1)
PANEL_MULTIPLIER(multiply_two, 2)
#if BLOCK_VECTORS > 2
PANEL_MULTIPLIER(multiply_three, 3)
PANEL_MULTIPLIER(multiply_four, 4)
static PanelMultiplier *const multipliers[] = {multiply_one, multiply_two, multiply_three,
                                               multiply_four};
#else
static PanelMultiplier *const multipliers[] = {multiply_one, multiply_two};
#endif

void points_multiply(const PointProducts *all)
{
    for (int point = 0; point < TILE_POINTS; point++)
        for (int64_t column = 0; column < all->columns; column += WIDE_PANEL)
            multipliers[(smaller(WIDE_PANEL, all->columns - column) - 1) / LANES](all, point,
                                                                                  column);
}
