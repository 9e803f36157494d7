#include "data/image/resample.h"

#include <math.h>
#include <string.h>

typedef struct Filter {
    Interpolation interpolation;
    double sharpness; /* under 1 when shrinking, which widens the filter and so antialiases */
    double radius;    /* in source pixels */
} Filter;

static Filter filter_for(ResampleAxis axis, Interpolation interpolation)
{
    double widening = fmax(fabs(axis.step), 1);
    double radius = (interpolation == INTERPOLATION_BICUBIC ? 2 : 1) * widening;
    bool copies = fabs(axis.step) == 1 && axis.origin == floor(axis.origin);
    return (Filter){interpolation, 1 / widening, copies ? 0.5 : radius};
}

/* A triangle, or Keys's cubic with a = -1/2. */
static double filter_weight(Filter filter, int64_t pixel, double centre)
{
    double x = fabs((double)pixel + 0.5 - centre) * filter.sharpness;
    if (filter.interpolation == INTERPOLATION_BILINEAR)
        return x < 1 ? 1 - x : 0;
    if (x < 1)
        return (1.5 * x - 2.5) * x * x + 1;
    return x < 2 ? ((2.5 - 0.5 * x) * x - 4) * x + 2 : 0;
}

/* Kept inside the source, so that every output has a pixel of positive weight. */
static double centre_of(ResampleAxis axis, int64_t output)
{
    double centre = axis.origin + ((double)output + 0.5) * axis.step;
    double last = (double)axis.inputs - 0.5;
    return centre < 0 ? 0.5 : centre >= (double)axis.inputs ? last : centre;
}

static Range reach_of(ResampleAxis axis, Filter filter, double centre)
{
    int64_t first = larger((int64_t)(centre - filter.radius + 0.5), 0);
    int64_t end = smaller((int64_t)(centre + filter.radius + 0.5), axis.inputs);
    return (Range){first, end - first};
}

/* Rounds the running total, not each weight, so that errors cancel and flat areas stay flat. */
static void weigh(int16_t *weights, Filter filter, Range reach, double centre)
{
    double total = 0;
    for (int64_t t = 0; t < reach.count; t++)
        total += filter_weight(filter, reach.first + t, centre);
    double scale = WEIGHT_ONE / total;
    double running = 0;
    int32_t given = 0;
    for (int64_t t = 0; t < reach.count; t++) {
        running += filter_weight(filter, reach.first + t, centre);
        int32_t due = (int32_t)floor(running * scale + 0.5);
        weights[t] = (int16_t)(due - given);
        given = due;
    }
}

bool taps_plan(Taps *taps, ImageScratch *scratch, ResampleAxis axis, Interpolation interpolation,
               Error *err)
{
    Filter filter = filter_for(axis, interpolation);
    int64_t first = axis.inputs;
    int64_t end = 0;
    int64_t count = 0;
    for (int64_t i = 0; i < axis.outputs; i++) {
        Range reach = reach_of(axis, filter, centre_of(axis, i));
        first = smaller(first, reach.first);
        end = larger(end, reach.first + reach.count);
        count = larger(count, reach.count);
    }

    int64_t stride = round_up(count, TAP_GROUP);
    int64_t weight_bytes = axis.outputs * stride * (int64_t)sizeof(int16_t);
    if (!scratch_reserve(scratch, axis.outputs * (int64_t)sizeof(int32_t) + weight_bytes, err))
        return false;
    int32_t *firsts = scratch->data;
    *taps = (Taps){{first, end - first}, count, stride, firsts, (int16_t *)(firsts + axis.outputs)};
    memset(taps->weights, 0, weight_bytes);

    for (int64_t i = 0; i < axis.outputs; i++) {
        double centre = centre_of(axis, i);
        Range reach = reach_of(axis, filter, centre);
        int64_t start = smaller(reach.first, end - count);
        firsts[i] = (int32_t)(start - first);
        weigh(taps->weights + i * stride + (reach.first - start), filter, reach, centre);
    }
    return true;
}
