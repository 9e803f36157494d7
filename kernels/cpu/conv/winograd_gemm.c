/* The GEMMs of a step. They are so shallow that matrix_multiply's generality would cost a tenth
 * of their time, and here each can prefetch the operands of the next. */
#include "kernels/cpu/conv/winograd.h"

enum { UNROLLED = 4 };

typedef Vector WinogradAccumulators[GEMM_MR][GEMM_NR_VECTORS];

/* One point's matrix, and how many floats further on that of the next GEMM lies. */
typedef struct PointMatrix {
    Matrix matrix;
    int64_t next;
} PointMatrix;

typedef struct PointGemm {
    PointMatrix y, a, b;
    int64_t rows, columns, depth;
    bool transposed; /* a */
    bool add;
    Prefetch *prefetch;
} PointGemm;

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

INLINE void store_sums(float *y, WinogradAccumulators sums, const PointGemm *gemm,
                       WinogradGemmVariant variant, bool add)
{
    const PointMatrix result = gemm->y;
    UNROLL
    for (int i = 0; i < variant.rows; i++, y += result.matrix.stride) {
        prefetch_floats(y, result.next, variant.vectors * LANES);
        UNROLL
        for (int v = 0; v < variant.vectors; v++) {
            float *to = y + v * LANES;
            vector_store(to, add ? vector_load(to, LANES) + sums[i][v] : sums[i][v], LANES);
        }
    }
}

/* Each block prefetches about its share of the next point's operands. */
INLINE void multiply_block(const PointGemm *gemm, int64_t row, int64_t column,
                           WinogradGemmVariant variant)
{
    const int64_t rows = gemm->rows;
    const int64_t depth = gemm->depth;
    const int64_t panel = variant.vectors * LANES;
    const Matrix a = gemm->a.matrix;
    const Matrix b = gemm->b.matrix;
    const int64_t across = variant.transposed ? 1 : a.stride;
    const int64_t along = variant.transposed ? a.stride : 1;
    prefetch_some(gemm->prefetch);
    WinogradAccumulators sums;
    UNROLL
    for (int i = 0; i < variant.rows; i++) {
        UNROLL
        for (int v = 0; v < variant.vectors; v++)
            sums[i][v] = vector_of(0);
    }
    int64_t next_a = gemm->a.next + row * depth;
    int64_t next_b = gemm->b.next + column * depth + row * depth / rows * panel;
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
    float *y = matrix_at(gemm->y.matrix, row, column);
    if (gemm->add)
        store_sums(y, sums, gemm, variant, true);
    else
        store_sums(y, sums, gemm, variant, false);
}

INLINE void multiply_panel(const PointGemm *gemm, int64_t column, WinogradGemmVariant variant)
{
    const int64_t rows = gemm->rows;
    int64_t row = 0;
    variant.rows = GEMM_MR;
    for (; takes_full_mr(rows - row); row += GEMM_MR)
        multiply_block(gemm, row, column, variant);
    variant.rows = GEMM_SHORT_MR;
    for (; row < rows; row += GEMM_SHORT_MR)
        multiply_block(gemm, row, column, variant);
}

typedef void PanelMultiplier(const PointGemm *gemm, int64_t column);

#define PANEL_MULTIPLIER(name, vectors)                                             \
    static void name(const PointGemm *gemm, int64_t column)                         \
    {                                                                               \
        if (gemm->transposed)                                                       \
            multiply_panel(gemm, column, (WinogradGemmVariant){0, vectors, true});  \
        else                                                                        \
            multiply_panel(gemm, column, (WinogradGemmVariant){0, vectors, false}); \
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

/* Along an axis, the point of a tensor that meets the others at `point` of a phase. */
static int point_of(TileSize size, int phase, int point)
{
    if (phase == 0 || size.phases == 1)
        return point;
    return (int)smaller(PHASE_POINTS + point, size.points - 1);
}

/* The phases of a point are neighbours, so that what they share stays in L1. */
void points_pair(Winograd *plan)
{
    const int phases = tile_size(plan->tiling, TILE_WEIGHT).phases;
    const int points = phases > 1 ? PHASE_POINTS : TILE_SIDE;
    bool is_reached[MAX_TILE_CELLS] = {0};
    for (int point = 0; point < points * points; point++) {
        for (int phase = 0; phase < phases * phases; phase++) {
            const int row = point / points, row_phase = phase / phases;
            const int column = point % points, column_phase = phase % phases;
            if (row + row_phase == points || column + column_phase == points)
                continue;
            uint8_t of[3];
            for (TileTensor tensor = TILE_INPUT; tensor <= TILE_OUTPUT; tensor++) {
                const TileSize size = tile_size(plan->tiling, tensor);
                of[tensor] = point_of(size, row_phase, row) * size.points +
                             point_of(size, column_phase, column);
            }
            bool *reached = &is_reached[of[plan->is_wgrad ? TILE_WEIGHT : TILE_OUTPUT]];
            plan->products[plan->product_count++] =
                (PointProduct){of[TILE_INPUT], of[TILE_WEIGHT], of[TILE_OUTPUT], !*reached};
            *reached = true;
        }
    }
}

static PointMatrix point_matrix(Planes planes, int point, int next)
{
    return (PointMatrix){planes_matrix(planes, point), (next - point) * planes.plane_floats};
}

void points_multiply(const Winograd *plan, const PointGemms *gemms)
{
    const bool is_wgrad = plan->is_wgrad;
    for (int i = 0; i < plan->product_count; i++) {
        const PointProduct now = plan->products[i];
        const PointProduct next = plan->products[i + 1 < plan->product_count ? i + 1 : i];
        const PointMatrix inputs = point_matrix(gemms->inputs, now.input, next.input);
        const PointMatrix weights = point_matrix(gemms->weights, now.weight, next.weight);
        const PointMatrix outputs = point_matrix(gemms->outputs, now.output, next.output);
        const int64_t tiles = gemms->block->rows[now.output];
        const PointGemm gemm = {
            .y = is_wgrad ? weights : outputs,
            .a = is_wgrad ? outputs : inputs,
            .b = is_wgrad ? inputs : weights,
            .rows = is_wgrad ? gemms->out_channels : tiles,
            .columns = is_wgrad ? gemms->in_channels : gemms->out_channels,
            .depth = is_wgrad ? tiles : gemms->in_channels,
            .transposed = is_wgrad,
            .add = gemms->add || !now.is_first,
            .prefetch = gemms->prefetch,
        };
        for (int64_t column = 0; column < gemm.columns; column += GEMM_NR)
            multipliers[(smaller(GEMM_NR, gemm.columns - column) - 1) / LANES](&gemm, column);
    }
}
