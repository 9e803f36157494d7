/* Sums down the columns of rows that come one at a time, so that memory is read in order. */
#pragma once

#include "kernels/cpu/simd/partial_sums.h"

/* This many terms are summed as floats before their sum joins a total in doubles. */
enum { TERMS_PER_SUM = 32 };

typedef struct ColumnSums {
    Vector *recent; /* of the last few rows; NULL for a sum that is not wanted */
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
    if (sums.recent)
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

enum { MAX_COLUMN_SUMS = 3 };

/* A kernel that passes over the rows of its first input, and sums some columns on the way. */
typedef struct ColumnLoop {
    const Call *call;
    /* Takes a slice of the rows, which starts at a multiple of TERMS_PER_SUM. */
    void (*add_rows)(const Call *call, Range rows, const ColumnSums sums[], void *own);
    const Tensor *totals[MAX_COLUMN_SUMS]; /* the first few; any of them may be absent */
    int64_t own_bytes;                     /* of scratch for each thread */
} ColumnLoop;

#define sum_columns PER_ISA(sum_columns)
void sum_columns(CpuLaunch *launch, const ColumnLoop *loop);
