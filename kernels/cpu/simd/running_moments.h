/* Means and variances in one pass. A few values at a time are summed as floats, minus the first of
 * them, so a large mean cancels before anything is squared. Doubles carry the rest. */
#pragma once

#include "kernels/cpu/scratch.h"
#include "kernels/cpu/simd/typed_pointer.h"

/* About this many are summed as floats. */
enum { FLOAT_SUM_LENGTH = 64 };

/* For one vector of channels. It starts zeroed, and sums value - origin and its square. Once
 * finished, it holds the means, and the sums of squared deviations from them. */
typedef struct RunningMoments {
    Totals mean, squares;
    Vector origin;
    int64_t count;
} RunningMoments;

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

INLINE void running_moments_add(RunningMoments *state, Deviations sums, int64_t count)
{
    if (!state->count)
        state->origin = sums.first;
    state->count += count;
    Vector first = sums.first;
    Vector origin = state->origin;
    Vector values = sums.values;
    Vector squares = sums.squares;
#pragma omp simd
    for (int i = 0; i < LANES; i++) {
        double shift = (double)LANE(first, i) - LANE(origin, i);
        double shifted = LANE(values, i) + (double)count * shift;
        state->mean.lane[i] += shifted;
        state->squares.lane[i] += LANE(squares, i) + shift * (LANE(values, i) + shifted);
    }
}

/* What becomes the outputs of a moments call. */
typedef struct Moments {
    float *moments, *statistics;
    int64_t groups, channels;
    RunningMoments *running; /* of the current group */
    double *sums;            /* of the statistics so far */
} Moments;

#define moments_new PER_ISA(moments_new)
#define moments_end_group PER_ISA(moments_end_group)
#define measure_channels PER_ISA(measure_channels)

/* `out` is the moments and the statistics. */
Moments moments_new(Scratch *scratch, const Tensor out[2]);
/* Stores the group's moments, and after the last group the statistics. Zeros `running` for the
 * next. */
void moments_end_group(const Moments *moments, int64_t group);

/* Computes the finished moments of x [rows, channels]. */
void measure_channels(RunningMoments *running, TypedPointer x, int64_t rows, int64_t channels);
