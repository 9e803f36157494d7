#include "cli/report/curve.h"

#include <math.h>
#include <string.h>

Curve curve_new(Arena *arena, int room)
{
    return (Curve){ARENA_NEW(arena, CurveBucket, room), .room = room, .width = 1, .last = NAN};
}

static CurveBucket merged(CurveBucket a, const CurveBucket *b)
{
    a.count += b->count;
    double share = (double)b->count / (double)a.count;
    for (int i = 0; i < MEASURE_COUNT; i++)
        a.at[i] += share * (b->at[i] - a.at[i]);
    a.mean += share * (b->mean - a.mean);
    a.low = fmin(a.low, b->low);
    a.high = fmax(a.high, b->high);
    return a;
}

static void halve(Curve *curve)
{
    curve->count /= 2;
    curve->width *= 2;
    for (ptrdiff_t i = 0; i < curve->count; i++)
        curve->buckets[i] = merged(curve->buckets[2 * i], &curve->buckets[2 * i + 1]);
}

void curve_add(Curve *curve, const double at[MEASURE_COUNT], double value)
{
    if (!isfinite(value))
        return;
    CurveBucket alone = {.mean = value, .low = value, .high = value, .count = 1};
    memcpy(alone.at, at, sizeof alone.at);
    curve->last = value;
    if (!curve->count) {
        curve->first = value;
    } else if (curve->buckets[curve->count - 1].count < curve->width) {
        curve->buckets[curve->count - 1] = merged(curve->buckets[curve->count - 1], &alone);
        return;
    }
    if (curve->count == curve->room)
        halve(curve);
    curve->buckets[curve->count++] = alone;
}
