/* A metric over a run, in fixed memory however long the run. */
#pragma once

#include "base/arena.h"

typedef enum Measure { BY_SAMPLES, BY_STEPS, BY_SECONDS, MEASURE_COUNT } Measure;

/* Consecutive values. Their extremes are kept, so that no spike is lost. */
typedef struct CurveBucket {
    double at[MEASURE_COUNT]; /* on average */
    double mean;
    double low;
    double high;
    int64_t count;
} CurveBucket;

typedef struct Curve {
    CurveBucket *buckets;
    int count;
    int room;      /* even */
    int64_t width; /* values in a full bucket; it doubles when the room is used up */
    double first;
    double last; /* NaN in an empty curve */
} Curve;

Curve curve_new(Arena *arena, int room);

/* Leaves out a value that is not finite. */
void curve_add(Curve *curve, const double at[MEASURE_COUNT], double value);
