#include "kernels/cpu/gemm/blocked.h"

#include "kernels/cpu/gemm/pairs.h"

/* The constants that a copy of the loop is specialised to. */
typedef struct BlockedVariant {
    int vectors;
    bool transposed, pairs;
} BlockedVariant;

typedef Vector BlockedAccumulators[BLOCKED_MR][BLOCKED_NR_VECTORS];

INLINE int64_t row_floats(BlockedVariant variant)
{
    return variant.pairs && !variant.transposed ? LANES / 2 : LANES;
}

INLINE void add_steps(BlockedAccumulators sums, const float *a, BlockedMatrix b, int64_t depth,
                      BlockedVariant variant)
{
    int64_t across = variant.transposed ? 1 : row_floats(variant);
    int64_t along = variant.transposed ? LANES : 1;
#pragma GCC unroll 2
    for (int64_t k = 0; k < depth; k++) {
        Vector b_row[BLOCKED_NR_VECTORS];
        UNROLL
        for (int v = 0; v < variant.vectors; v++)
            b_row[v] = vector_load(b.data + v * b.pitch + k * LANES, LANES);
        UNROLL
        for (int i = 0; i < BLOCKED_MR; i++) {
            UNROLL
            for (int v = 0; v < variant.vectors; v++)
                sums[i][v] =
                    add_product(sums[i][v], a + i * across + k * along, b_row[v], variant.pairs);
        }
    }
}

INLINE void store_sums(BlockedMatrix y, BlockedAccumulators sums, BlockedVariant variant, bool add)
{
    UNROLL
    for (int v = 0; v < variant.vectors; v++) {
        Vector *to = (Vector *)(y.data + v * y.pitch);
        UNROLL
        for (int i = 0; i < BLOCKED_MR; i++)
            to[i] = add ? to[i] + sums[i][v] : sums[i][v];
    }
}

INLINE void multiply_panel(const BlockedGemm gemm, BlockedVariant variant)
{
    const BlockedMatrix a = gemm.a;
    const int64_t width = row_floats(variant);
    for (int64_t row = 0; row < gemm.rows; row += BLOCKED_MR) {
        BlockedAccumulators sums;
        UNROLL
        for (int i = 0; i < BLOCKED_MR; i++) {
            UNROLL
            for (int v = 0; v < variant.vectors; v++)
                sums[i][v] = vector_of(0);
        }
        const int64_t run = variant.transposed ? BLOCKED_PREFETCH_DEPTH : width;
        const float *from =
            a.data + (variant.transposed ? row / LANES * a.pitch + row % LANES : row * width);
        BlockedMatrix b = gemm.b;
        int64_t done = 0;
        for (; done + run <= gemm.depth; done += run, b.data += run * LANES) {
            if (done % BLOCKED_PREFETCH_DEPTH == 0)
                prefetch_some(gemm.prefetch);
            add_steps(sums, from, b, run, variant);
            from += variant.transposed ? run * LANES : a.pitch;
        }
        add_steps(sums, from, b, gemm.depth - done, variant);
        const BlockedMatrix y = {gemm.y.data + row * LANES, gemm.y.pitch};
        if (variant.transposed && gemm.add)
            store_sums(y, sums, variant, true);
        else
            store_sums(y, sums, variant, false);
    }
}

INLINE void multiply(const BlockedGemm *gemm, bool transposed, bool pairs)
{
    for (int64_t column = 0, width; column < gemm->columns; column += width) {
        width = blocked_panel(gemm->columns - column);
        BlockedGemm panel = *gemm;
        panel.y = blocked_from(panel.y, column);
        panel.b = blocked_from(panel.b, column);
        if (width > 2 * LANES)
            multiply_panel(panel, (BlockedVariant){3, transposed, pairs});
        else if (width > LANES)
            multiply_panel(panel, (BlockedVariant){2, transposed, pairs});
        else
            multiply_panel(panel, (BlockedVariant){1, transposed, pairs});
    }
}

/* Separate functions, since compilers are slow on one large one. */
#define MULTIPLY(name, transposed, pairs)                               \
    __attribute__((noinline)) static void name(const BlockedGemm *gemm) \
    {                                                                   \
        multiply(gemm, transposed, pairs);                              \
    }
MULTIPLY(multiply_floats, false, false)
MULTIPLY(multiply_floats_transposed, true, false)
MULTIPLY(multiply_pairs, false, true)
MULTIPLY(multiply_pairs_transposed, true, true)

void blocked_multiply(const BlockedGemm *gemm)
{
    bool pairs = NATIVE_BF16 && gemm->pairs;
    if (pairs && gemm->transposed)
        multiply_pairs_transposed(gemm);
    else if (pairs)
        multiply_pairs(gemm);
    else if (gemm->transposed)
        multiply_floats_transposed(gemm);
    else
        multiply_floats(gemm);
}
