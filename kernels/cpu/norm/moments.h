/* Means and variances in one pass. A few values at a time are summed as floats, minus the first of
 * them, so a large mean cancels before anything is squared. Doubles carry the rest: the `first` of
 * a ChannelTotals sums the values, and the `second` their squares. */
#pragma once

#include "kernels/cpu/simd/partial_sums.h"

/* About this many are summed as floats. */
enum { FLOAT_SUM_LENGTH = 64 };

/* Of value - first and its square. */
typedef struct Deviations {
    Vector first, values, squares;
} Deviations;

INLINE void deviations_add(Deviations *sums, Vector value)
{
    Vector deviation = value - sums->first;
    sums->values += deviation;
    sums->squares = vector_multiply_add(deviation, deviation, sums->squares);
}

/* The two have the same `first`. */
INLINE Deviations deviations_join(Deviations even, Deviations odd)
{
    return (Deviations){even.first, even.values + odd.values, even.squares + odd.squares};
}

INLINE void moments_add(ChannelTotals *totals, Deviations sums, int64_t count)
{
    Vector first = sums.first;
    Vector values = sums.values;
    Vector squares = sums.squares;
#pragma omp simd
    for (int i = 0; i < LANES; i++) {
        double sum = LANE(values, i) + (double)count * LANE(first, i);
        totals->first.lane[i] += sum;
        totals->second.lane[i] += LANE(squares, i) + LANE(first, i) * (LANE(values, i) + sum);
    }
}

/* The sum of squared deviations from the mean, which rounding must not take below zero. */
static inline double squared_deviations(double sum, double squares, int64_t count)
{
    double deviations = squares - sum / (double)count * sum;
    return deviations < 0 ? 0 : deviations;
}

#define moments_add_rows PER_ISA(moments_add_rows)
#define moments_store PER_ISA(moments_store)

/* x is [rows, channels]. */
void moments_add_rows(ChannelTotals *totals, TypedPointer x, int64_t rows, int64_t channels);

/* `out` is the moments and the statistics of a moments call, and a span has `rows` values. */
void moments_store(CpuLaunch *launch, const Tensor out[2], const ChannelSums *sums, int64_t rows);
