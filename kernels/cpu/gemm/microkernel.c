/* The innermost loop of our products. */
#include "kernels/cpu/gemm/pairs.h"
#include "kernels/cpu/simd/prefetch.h"

/* A block fetches a part of its lines every so many steps. All at once would stall it. */
#define FETCH_PERIOD (INT64_C(128) / BLOCK_VECTORS)

/* Hides how a value arose, or the compiler computes addresses again in every step. Those
 * instructions slow the loop while the core's other thread is busy. */
#define KEEP_IN_REGISTER(value) __asm__("" : "+r"(value))

/* What one copy of the loop is specialised to. */
typedef struct MicrokernelForm {
    int rows, vectors;
    bool partial; /* the last vector may be */
    bool tables, pairs;
} MicrokernelForm;

typedef Vector Sums[BLOCK_ROWS][BLOCK_VECTORS];

/* With AVX-512 a mask costs less than the branch around it. */
INLINE Vector load_b(const float *row, int vector, int64_t last, MicrokernelForm form)
{
    if (!form.partial || vector < form.vectors - 1)
        return vector_load(row + vector * LANES, LANES);
    return LANES == 16 ? load_part(row + vector * LANES, last)
                       : vector_load(row + vector * LANES, last);
}

INLINE void add_step(Sums sums, const char *const a_rows[], int64_t bytes, const float *b,
                     int64_t last, MicrokernelForm form)
{
    Vector b_row[BLOCK_VECTORS];
    UNROLL
    for (int v = 0; v < form.vectors; v++)
        b_row[v] = load_b(b, v, last, form);
    UNROLL
    for (int i = 0; i < form.rows; i++) {
        UNROLL
        for (int v = 0; v < form.vectors; v++)
            sums[i][v] =
                add_product(sums[i][v], (const float *)(a_rows[i] + bytes), b_row[v], form.pairs);
    }
}

/* Adds a sheet to the sums, or stores them there. */
INLINE void meet(Sums sums, TypedPointer pointer, int64_t stride, int64_t rows, int64_t last,
                 MicrokernelForm form, bool store)
{
    UNROLL
    for (int i = 0; i < form.rows; i++) {
        if (i >= rows)
            break;
        UNROLL
        for (int v = 0; v < form.vectors; v++) {
            int64_t remaining = form.partial && v == form.vectors - 1 ? last : LANES;
            if (store)
                typed_store(pointer, v * LANES, sums[i][v], remaining);
            else
                sums[i][v] += typed_load(pointer, v * LANES, remaining);
        }
        pointer = typed_from(pointer, stride);
    }
}

INLINE void meet_view(Sums sums, MatrixView view, int64_t rows, int64_t last, MicrokernelForm form,
                      bool store)
{
    if (view.pointer.bf16)
        meet(sums, (TypedPointer){view.pointer.data, true}, view.stride, rows, last, form, store);
    else
        meet(sums, (TypedPointer){view.pointer.data, false}, view.stride, rows, last, form, store);
}

/* Each sum runs from zero in order of depth, and only then joins the addend. A block that reaches
 * past the last row computes that one again. The last vector has `last` columns. */
INLINE void multiply_block(const MicroGemm *product, int64_t row, int64_t column, int64_t last,
                           MicrokernelForm form)
{
    const Factor a = product->a;
    int64_t rows = product->rows - row;
    const char *a_rows[BLOCK_ROWS];
    Sums sums;
    UNROLL
    for (int i = 0; i < form.rows; i++) {
        int64_t at = row + smaller(i, rows - 1);
        a_rows[i] = (const char *)(a.data + (form.tables ? a.row_offsets[at] : at * a.row_stride));
        KEEP_IN_REGISTER(a_rows[i]);
        UNROLL
        for (int v = 0; v < form.vectors; v++)
            sums[i][v] = vector_of(0);
    }
    const float *b = product->b.data + column;
    const int64_t depth = product->depth;
    const int64_t stride = product->b.stride;
    const int64_t run = product->fetch ? FETCH_PERIOD : depth;
    const int64_t step_bytes = a.depth_stride * (int64_t)sizeof(float);
    int64_t bytes = 0;
    for (int64_t k = 0; k < depth;) {
        if (product->fetch)
            fetch_lines(product->fetch, product->fetch->lines_per_run);
        int64_t end = smaller(depth, k + run);
        /* Steps of two vectors are short, so they go two at a time. */
        for (; LANES < 16 && form.vectors > 1 && !form.tables && k < end - 1; k += 2) {
            UNROLL
            for (int turn = 0; turn < 2; turn++, b += stride, bytes += step_bytes) {
                KEEP_IN_REGISTER(bytes);
                add_step(sums, a_rows, bytes, b, last, form);
            }
        }
        for (; k < end; k++, b += stride, bytes += step_bytes)
            add_step(sums, a_rows,
                     form.tables ? a.depth_offsets[k] * (int64_t)sizeof(float) : bytes, b, last,
                     form);
    }
    if (product->addend.pointer.data)
        meet_view(sums, view_from(product->addend, row, column), rows, last, form, false);
    meet_view(sums, view_from(product->result, row, column), rows, last, form, true);
}

INLINE void multiply_panel(const MicroGemm *product, int64_t column, int64_t last,
                           MicrokernelForm form)
{
    int64_t row = 0;
    int64_t rows = product->rows;
    form.rows = BLOCK_ROWS;
    for (; takes_tall_block(rows - row); row += BLOCK_ROWS)
        multiply_block(product, row, column, last, form);
    form.rows = SHORT_BLOCK_ROWS;
    for (; row < rows; row += SHORT_BLOCK_ROWS)
        multiply_block(product, row, column, last, form);
}

INLINE void multiply(const MicroGemm *product, bool tables, bool pairs)
{
    for (int64_t column = 0, width; column < product->columns; column += width) {
        int64_t left = product->columns - column;
        width = LANES == 16 ? smaller(left, panel_width(left)) : left < PANEL ? LANES : PANEL;
        int64_t last = (smaller(width, left) - 1) % LANES + 1;
        if (width <= LANES)
            multiply_panel(product, column, last, (MicrokernelForm){0, 1, true, tables, pairs});
        else if (width <= 2 * LANES)
            multiply_panel(product, column, last,
                           (MicrokernelForm){0, 2, LANES == 16, tables, pairs});
#if BLOCK_VECTORS > 2
        else if (width <= 3 * LANES)
            multiply_panel(product, column, last, (MicrokernelForm){0, 3, true, tables, pairs});
        else
            multiply_panel(product, column, last, (MicrokernelForm){0, 4, true, tables, pairs});
#endif
    }
}

/* Apart, since compilers are slow on one large function. */
#define MULTIPLY(name, tables, pairs)                                    \
    __attribute__((noinline)) static void name(const MicroGemm *product) \
    {                                                                    \
        multiply(product, tables, pairs);                                \
    }
MULTIPLY(multiply_floats, false, false)
MULTIPLY(multiply_floats_by_tables, true, false)
MULTIPLY(multiply_pairs, false, true)
MULTIPLY(multiply_pairs_by_tables, true, true)

void matrix_multiply(const MicroGemm *given)
{
    MicroGemm product = *given;
    if (product.add)
        product.addend = view_of(product.y);
    if (!product.result.pointer.data)
        product.result = view_of(product.y);
    if (product.fetch)
        product.fetch->lines_per_run = divide_up(product.fetch->lines_per_block,
                                                 larger(1, divide_up(product.depth, FETCH_PERIOD)));
    if (NATIVE_BF16 && product.pairs)
        (product.a.row_offsets ? multiply_pairs_by_tables : multiply_pairs)(&product);
    else
        (product.a.row_offsets ? multiply_floats_by_tables : multiply_floats)(&product);
}
