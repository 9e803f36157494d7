/* The 36 GEMMs of a step. They are so shallow that matrix_multiply's generality would cost a tenth
 * of their time, and here each can prefetch the operands of the next. */
#include "kernels/cpu/conv/winograd.h"

enum { UNROLLED = 4 };

typedef Vector WinogradAccumulators[GEMM_MR][GEMM_NR_VECTORS];

/* The constants that a copy of the loop is specialised to. */
typedef struct WinogradGemmVariant {
    int rows, vectors;
    bool transposed;
} WinogradGemmVariant;

INLINE void prefetch_floats(float *data, int64_t at, int64_t count)
{
    UNROLL
    for (int64_t i = 0; i < count; i += LINE_FLOATS)
        typed_prefetch(typed_of_floats(data), at + i);
}

INLINE void add_step(WinogradAccumulators sums, const float *a, int64_t across, const float *b,
                     WinogradGemmVariant variant)
{
    Vector b_row[GEMM_NR_VECTORS];
    UNROLL
    for (int v = 0; v < variant.vectors; v++)
        b_row[v] = vector_load(b + v * LANES, LANES);
    UNROLL
    for (int i = 0; i < variant.rows; i++) {
        UNROLL
        for (int v = 0; v < variant.vectors; v++)
            sums[i][v] = vector_multiply_add(vector_of(a[i * across]), b_row[v], sums[i][v]);
    }
}

INLINE void store_sums(float *y, WinogradAccumulators sums, const PointGemms *gemms,
                       WinogradGemmVariant variant, bool add)
{
    const Planes planes = gemms->y;
    UNROLL
    for (int i = 0; i < variant.rows; i++, y += planes.width) {
        prefetch_floats(y, planes.plane_floats, variant.vectors * LANES);
        UNROLL
        for (int v = 0; v < variant.vectors; v++) {
            float *to = y + v * LANES;
            vector_store(to, add ? vector_load(to, LANES) + sums[i][v] : sums[i][v], LANES);
        }
    }
}

/* Each block prefetches about its share of the next point's operands. */
INLINE void multiply_block(const PointGemms *gemms, int point, int64_t row, int64_t column,
                           WinogradGemmVariant variant)
{
    const int64_t rows = variant.transposed ? gemms->channels : gemms->block->rows[point];
    const int64_t depth = variant.transposed ? gemms->block->rows[point] : gemms->channels;
    const int64_t panel = variant.vectors * LANES;
    const Matrix a = planes_matrix(gemms->a, point);
    const Matrix b = planes_matrix(gemms->b, point);
    const int64_t across = variant.transposed ? 1 : a.stride;
    const int64_t along = variant.transposed ? a.stride : 1;
    prefetch_some(gemms->prefetch);
    WinogradAccumulators sums;
    UNROLL
    for (int i = 0; i < variant.rows; i++) {
        UNROLL
        for (int v = 0; v < variant.vectors; v++)
            sums[i][v] = vector_of(0);
    }
    int64_t next_a = gemms->a.plane_floats + row * depth;
    int64_t next_b = gemms->b.plane_floats + column * depth + row * depth / rows * panel;
    const float *from_a = a.data + row * across;
    const float *from_b = b.data + column;
    for (int64_t left = depth / UNROLLED; left > 0; left--) {
        prefetch_floats(a.data, next_a, (int64_t)UNROLLED * variant.rows);
        prefetch_floats(b.data, next_b, panel);
        next_a += (int64_t)UNROLLED * variant.rows;
        next_b += panel;
        UNROLL
        for (int i = 0; i < UNROLLED; i++, from_a += along, from_b += b.stride)
            add_step(sums, from_a, across, from_b, variant);
    }
    for (int64_t left = depth % UNROLLED; left > 0; left--, from_a += along, from_b += b.stride)
        add_step(sums, from_a, across, from_b, variant);
    float *y = matrix_at(planes_matrix(gemms->y, point), row, column);
    if (gemms->add)
        store_sums(y, sums, gemms, variant, true);
    else
        store_sums(y, sums, gemms, variant, false);
}

INLINE void multiply_panel(const PointGemms *gemms, int point, int64_t column,
                           WinogradGemmVariant variant)
{
    const int64_t rows = variant.transposed ? gemms->channels : gemms->block->rows[point];
    int64_t row = 0;
    variant.rows = GEMM_MR;
    for (; takes_full_mr(rows - row); row += GEMM_MR)
        multiply_block(gemms, point, row, column, variant);
    variant.rows = GEMM_SHORT_MR;
    for (; row < rows; row += GEMM_SHORT_MR)
        multiply_block(gemms, point, row, column, variant);
}

typedef void PanelMultiplier(const PointGemms *gemms, int point, int64_t column);

#define PANEL_MULTIPLIER(name, vectors)                                                     \
    static void name(const PointGemms *gemms, int point, int64_t column)                    \
    {                                                                                       \
        if (gemms->transposed)                                                              \
            multiply_panel(gemms, point, column, (WinogradGemmVariant){0, vectors, true});  \
        else                                                                                \
            multiply_panel(gemms, point, column, (WinogradGemmVariant){0, vectors, false}); \
    }
PANEL_MULTIPLIER(multiply_one, 1)
PANEL_MULTIPLIER(multiply_two, 2)
#if GEMM_NR_VECTORS > 2
PANEL_MULTIPLIER(multiply_three, 3)
PANEL_MULTIPLIER(multiply_four, 4)
static PanelMultiplier *const multipliers[] = {multiply_one, multiply_two, multiply_three,
                                               multiply_four};
#else
static PanelMultiplier *const multipliers[] = {multiply_one, multiply_two};
#endif

void points_multiply(const PointGemms *gemms)
{
    for (int point = 0; point < TILE_POINTS; point++)
        for (int64_t column = 0; column < gemms->columns; column += GEMM_NR)
            multipliers[(smaller(GEMM_NR, gemms->columns - column) - 1) / LANES](gemms, point,
                                                                                 column);
}
