/* The GEMM microkernel. */
#include "kernels/cpu/gemm/pairs.h"
#include "kernels/cpu/simd/prefetch.h"

/* A block prefetches a part of its lines every this many steps. All at once would stall it. */
#define PREFETCH_PERIOD (INT64_C(128) / GEMM_NR_VECTORS)

/* Hides a value from the optimizer, which would compute addresses again in every step. Those
 * instructions slow the loop while the core's other hyperthread is busy. */
#define KEEP_IN_REGISTER(value) __asm__("" : "+r"(value))

/* The constants that a copy of the loop is specialised to. */
typedef struct MicrokernelVariant {
    int rows, vectors;
    bool partial; /* the last vector may be */
    bool tables, pairs;
} MicrokernelVariant;

typedef Vector Accumulators[GEMM_MR][GEMM_NR_VECTORS];

/* With AVX-512 a mask costs less than the branch around it. */
INLINE Vector load_b(const float *row, int vector, int64_t last, MicrokernelVariant variant)
{
    if (!variant.partial || vector < variant.vectors - 1)
        return vector_load(row + vector * LANES, LANES);
    return LANES == 16 ? load_part(row + vector * LANES, last)
                       : vector_load(row + vector * LANES, last);
}

INLINE void add_step(Accumulators sums, const char *const a_rows[], int64_t bytes, const float *b,
                     int64_t last, MicrokernelVariant variant)
{
    Vector b_row[GEMM_NR_VECTORS];
    UNROLL
    for (int v = 0; v < variant.vectors; v++)
        b_row[v] = load_b(b, v, last, variant);
    UNROLL
    for (int i = 0; i < variant.rows; i++) {
        UNROLL
        for (int v = 0; v < variant.vectors; v++)
            sums[i][v] = add_product(sums[i][v], (const float *)(a_rows[i] + bytes), b_row[v],
                                     variant.pairs);
    }
}

/* Adds a matrix to the accumulators, or stores them there. */
INLINE void add_or_store(Accumulators sums, TypedPointer pointer, int64_t stride, int64_t rows,
                         int64_t last, MicrokernelVariant variant, bool store)
{
    UNROLL
    for (int i = 0; i < variant.rows; i++) {
        if (i >= rows)
            break;
        UNROLL
        for (int v = 0; v < variant.vectors; v++) {
            int64_t remaining = variant.partial && v == variant.vectors - 1 ? last : LANES;
            if (store)
                typed_store(pointer, v * LANES, sums[i][v], remaining);
            else
                sums[i][v] += typed_load(pointer, v * LANES, remaining);
        }
        pointer = typed_from(pointer, stride);
    }
}

INLINE void add_or_store_view(Accumulators sums, MatrixView view, int64_t rows, int64_t last,
                              MicrokernelVariant variant, bool store)
{
    if (view.pointer.bf16)
        add_or_store(sums, (TypedPointer){view.pointer.data, true}, view.stride, rows, last,
                     variant, store);
    else
        add_or_store(sums, (TypedPointer){view.pointer.data, false}, view.stride, rows, last,
                     variant, store);
}

INLINE void scale_sums(Accumulators sums, float alpha, MicrokernelVariant variant)
{
    UNROLL
    for (int i = 0; i < variant.rows; i++) {
        UNROLL
        for (int v = 0; v < variant.vectors; v++)
            sums[i][v] *= vector_of(alpha);
    }
}

/* Each sum runs from zero in order of depth, and only then joins the addend. A block that reaches
 * past the last row computes that one again. The last vector has `last` columns. */
INLINE void multiply_block(const MicroGemm *gemm, int64_t row, int64_t column, int64_t last,
                           MicrokernelVariant variant)
{
    const LeftOperand a = gemm->a;
    int64_t rows = gemm->rows - row;
    const char *a_rows[GEMM_MR];
    Accumulators sums;
    UNROLL
    for (int i = 0; i < variant.rows; i++) {
        int64_t at = row + smaller(i, rows - 1);
        a_rows[i] =
            (const char *)(a.data + (variant.tables ? a.row_offsets[at] : at * a.row_stride));
        KEEP_IN_REGISTER(a_rows[i]);
        UNROLL
        for (int v = 0; v < variant.vectors; v++)
            sums[i][v] = vector_of(0);
    }
    const float *b = gemm->b.data + column;
    const int64_t depth = gemm->depth;
    const int64_t stride = gemm->b.stride;
    const int64_t run = gemm->prefetch ? PREFETCH_PERIOD : depth;
    const int64_t step_bytes = a.depth_stride * (int64_t)sizeof(float);
    int64_t bytes = 0;
    for (int64_t k = 0; k < depth;) {
        if (gemm->prefetch)
            prefetch_lines(gemm->prefetch, gemm->prefetch->lines_per_run);
        int64_t end = smaller(depth, k + run);
        /* Steps of two vectors are short, so they go two at a time. */
        for (; LANES < 16 && variant.vectors > 1 && !variant.tables && k < end - 1; k += 2) {
            UNROLL
            for (int turn = 0; turn < 2; turn++, b += stride, bytes += step_bytes) {
                KEEP_IN_REGISTER(bytes);
                add_step(sums, a_rows, bytes, b, last, variant);
            }
        }
        for (; k < end; k++, b += stride, bytes += step_bytes)
            add_step(sums, a_rows,
                     variant.tables ? a.depth_offsets[k] * (int64_t)sizeof(float) : bytes, b, last,
                     variant);
    }
    if (gemm->alpha != 0)
        scale_sums(sums, gemm->alpha, variant);
    if (gemm->addend.pointer.data)
        add_or_store_view(sums, view_from(gemm->addend, row, column), rows, last, variant, false);
    add_or_store_view(sums, view_from(gemm->result, row, column), rows, last, variant, true);
}

INLINE void multiply_panel(const MicroGemm *gemm, int64_t column, int64_t last,
                           MicrokernelVariant variant)
{
    int64_t row = 0;
    int64_t rows = gemm->rows;
    variant.rows = GEMM_MR;
    for (; takes_full_mr(rows - row); row += GEMM_MR)
        multiply_block(gemm, row, column, last, variant);
    variant.rows = GEMM_SHORT_MR;
    for (; row < rows; row += GEMM_SHORT_MR)
        multiply_block(gemm, row, column, last, variant);
}

INLINE void multiply(const MicroGemm *gemm, bool tables, bool pairs)
{
    for (int64_t column = 0, width; column < gemm->columns; column += width) {
        int64_t left = gemm->columns - column;
        width = LANES == 16          ? smaller(left, panel_width(left))
                : left < GEMM_MIN_NR ? LANES
                                     : GEMM_MIN_NR;
        int64_t last = (smaller(width, left) - 1) % LANES + 1;
        if (width <= LANES)
            multiply_panel(gemm, column, last, (MicrokernelVariant){0, 1, true, tables, pairs});
        else if (width <= 2 * LANES)
            multiply_panel(gemm, column, last,
                           (MicrokernelVariant){0, 2, LANES == 16, tables, pairs});
#if GEMM_NR_VECTORS > 2
        else if (width <= 3 * LANES)
            multiply_panel(gemm, column, last, (MicrokernelVariant){0, 3, true, tables, pairs});
        else
            multiply_panel(gemm, column, last, (MicrokernelVariant){0, 4, true, tables, pairs});
#endif
    }
}

/* Separate functions, since compilers are slow on one large one. */
#define MULTIPLY(name, tables, pairs)                                 \
    __attribute__((noinline)) static void name(const MicroGemm *gemm) \
    {                                                                 \
        multiply(gemm, tables, pairs);                                \
    }
MULTIPLY(multiply_floats, false, false)
MULTIPLY(multiply_floats_by_tables, true, false)
MULTIPLY(multiply_pairs, false, true)
MULTIPLY(multiply_pairs_by_tables, true, true)

void matrix_multiply(const MicroGemm *given)
{
    MicroGemm gemm = *given;
    if (gemm.add)
        gemm.addend = view_of(gemm.y);
    if (!gemm.result.pointer.data)
        gemm.result = view_of(gemm.y);
    if (gemm.prefetch)
        gemm.prefetch->lines_per_run = divide_up(gemm.prefetch->lines_per_block,
                                                 larger(1, divide_up(gemm.depth, PREFETCH_PERIOD)));
    bool pairs = NATIVE_BF16 && gemm.pairs;
    if (pairs && gemm.a.row_offsets)
        multiply_pairs_by_tables(&gemm);
    else if (pairs)
        multiply_pairs(&gemm);
    else if (gemm.a.row_offsets)
        multiply_floats_by_tables(&gemm);
    else
        multiply_floats(&gemm);
}
