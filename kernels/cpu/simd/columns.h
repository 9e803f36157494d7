/* Sums down the columns of rows that come one at a time, so that memory is read in order. */
#pragma once

#include "kernels/cpu/scratch.h"
#include "kernels/cpu/simd/typed_pointer.h"

/* This many terms are summed as floats before their sum joins a total in doubles. */
enum { TERMS_PER_SUM = 32 };

typedef struct ColumnSums {
    Vector *recent; /* of the last few rows */
    Totals *totals; /* of all before them */
    int64_t columns;
} ColumnSums;

/* They start at zero. */
static inline ColumnSums column_sums_new(Scratch *scratch, int64_t columns)
{
    int64_t vectors = divide_up(columns, LANES);
    ColumnSums sums = {.columns = columns};
    sums.recent = SCRATCH_NEW(scratch, Vector, vectors);
    sums.totals = SCRATCH_NEW(scratch, Totals, vectors);
    if (scratch->base) {
        memset(sums.recent, 0, vectors * sizeof(Vector));
        memset(sums.totals, 0, vectors * sizeof(Totals));
    }
    return sums;
}

INLINE void column_sums_add(ColumnSums sums, int64_t column, Vector terms)
{
    sums.recent[(uint64_t)column / LANES] += terms;
}

static inline void column_sums_carry(ColumnSums sums)
{
    for (int64_t i = 0; i * LANES < sums.columns; i++) {
        totals_add(&sums.totals[i], sums.recent[i]);
        sums.recent[i] = vector_of(0);
    }
}

INLINE void column_sums_end_row(ColumnSums sums, int64_t row)
{
    if ((row + 1) % TERMS_PER_SUM == 0)
        column_sums_carry(sums);
}

/* Leaves them at zero again. */
static inline void column_sums_finish(TypedPointer to, ColumnSums sums)
{
    column_sums_carry(sums);
    for (int64_t c = 0; c < sums.columns; c += LANES) {
        typed_store(to, c, totals_round(&sums.totals[c / LANES]), sums.columns - c);
        sums.totals[c / LANES] = (Totals){0};
    }
}
