#include "tests/simulator/libraries/gemm.h"

/* Without contraction, both versions give the same bits. */
#ifdef __x86_64__
#define VECTORIZED __attribute__((target_clones("avx2", "default")))
#else
#define VECTORIZED
#endif

enum { ROWS = 4, LANES = 8, DEPTH = 256 };

typedef float Vector __attribute__((vector_size(LANES * sizeof(float)), aligned(4), may_alias));

/* With constant `rows` and `vectors`, the sums stay in registers. */
__attribute__((always_inline)) static inline void add_tile(const Gemm *g, int64_t i, int64_t j,
                                                           int rows, int vectors)
{
    Vector sums[ROWS][2] = {0};
    for (int64_t p = 0; p < g->k; p++) {
        const Vector *b = (const Vector *)(g->b + p * g->b_row + j);
        for (int r = 0; r < rows; r++)
            for (int v = 0; v < vectors; v++)
                sums[r][v] += g->a[(i + r) * g->a_row + p * g->a_column] * b[v];
    }
    for (int r = 0; r < rows; r++)
        for (int v = 0; v < vectors; v++)
            ((Vector *)(g->c + (i + r) * g->c_row + j))[v] += sums[r][v];
}

__attribute__((always_inline)) static inline void add_rows(const Gemm *g, int64_t i, int rows)
{
    int64_t j = 0;
    for (; j + LANES + LANES <= g->n; j += LANES + LANES)
        add_tile(g, i, j, rows, 2);
    for (; j + LANES <= g->n; j += LANES)
        add_tile(g, i, j, rows, 1);
    for (; j < g->n; j++) {
        float sums[ROWS] = {0};
        for (int64_t p = 0; p < g->k; p++)
            for (int r = 0; r < rows; r++)
                sums[r] += g->a[(i + r) * g->a_row + p * g->a_column] * g->b[p * g->b_row + j];
        for (int r = 0; r < rows; r++)
            g->c[(i + r) * g->c_row + j] += sums[r];
    }
}

VECTORIZED static void add_slab(Gemm slab)
{
    int64_t i = 0;
    for (; i + ROWS <= slab.m; i += ROWS)
        add_rows(&slab, i, ROWS);
    for (; i < slab.m; i++)
        add_rows(&slab, i, 1);
}

/* Slabs of the inner dimension keep b in cache and long sums accurate. */
void gemm_add(const Gemm *gemm)
{
    for (int64_t p = 0; p < gemm->k; p += DEPTH) {
        Gemm slab = *gemm;
        slab.k = gemm->k - p < DEPTH ? gemm->k - p : DEPTH;
        slab.a += p * gemm->a_column;
        slab.b += p * gemm->b_row;
        add_slab(slab);
    }
}
