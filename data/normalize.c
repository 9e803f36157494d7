/* From `data.normalize` to the scale and shift that a device applies. */
#include "data/dataset_private.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

static bool check_statistic(const Normalize *normalize, const Samples *samples, const char *key,
                            Numbers numbers, Error *err)
{
    int64_t columns = shape_columns(samples->shape);
    if (numbers.count == 1 || numbers.count == columns)
        return true;
    const char *unit = samples->shape.rank == 3 ? "channel" : "feature";
    return settings_refuse(err, &normalize->origin, key,
                           "%d numbers for the %" PRId64 " %s%s of %s; give one, or one per %s",
                           numbers.count, columns, unit, columns == 1 ? "" : "s",
                           samples->inputs_from.name, unit);
}

static double statistic_at(Numbers numbers, int64_t column)
{
    return numbers.values[numbers.count == 1 ? 0 : column];
}

/* Numbers for RGB that the recipe does not state, but takes from its weights, serve grey by their
 * mean. */
static Numbers fit_to_grey(Numbers numbers, double *mean, const Normalize *normalize, Shape sample)
{
    if (normalize->origin.stated || shape_columns(sample) != 1 || numbers.count != 3)
        return numbers;
    *mean = (numbers.values[0] + numbers.values[1] + numbers.values[2]) / 3;
    return (Numbers){1, mean};
}

/* (stored / white - mean) / std = stored * scale + shift */
bool dataset_normalize(Dataset *dataset, const Samples *samples, Error *err)
{
    Normalize *normalize = &dataset->info.normalize;
    *normalize = dataset->settings->normalize;
    if (samples->features) { /* which are standardised already, and do not take this key */
        static double zero = 0, one = 1;
        *normalize = (Normalize){.mean = {1, &zero}, .std = {1, &one}};
    }
    normalize->mean = fit_to_grey(normalize->mean, &dataset->grey[0], normalize, samples->shape);
    normalize->std = fit_to_grey(normalize->std, &dataset->grey[1], normalize, samples->shape);
    if (!check_statistic(normalize, samples, "mean", normalize->mean, err) ||
        !check_statistic(normalize, samples, "std", normalize->std, err))
        return false;
    Shape shape = samples->shape;
    int64_t columns = shape_columns(shape);
    float *scale = dataset->scale_and_shift = calloc(2 * columns, sizeof *scale);
    if (!scale)
        return fail_memory(err, "no memory to normalise %" PRId64 " features", columns);
    float *shift = scale + columns;
    double white = shape.type == TYPE_U8 ? UINT8_MAX : shape.type == TYPE_U16 ? UINT16_MAX : 1;
    for (int64_t i = 0; i < columns; i++) {
        double mean = statistic_at(normalize->mean, i);
        double std = statistic_at(normalize->std, i);
        scale[i] = (float)(1 / (white * std));
        shift[i] = (float)((0 - mean) / std);
        if (!isnormal(scale[i]) || !isfinite(shift[i]))
            return settings_refuse(err, &dataset->settings->origin, "normalize",
                                   "a mean of %g with a std of %g is past the range of float32; "
                                   "for a constant channel or feature, give a std of 1",
                                   mean, std);
    }
    SampleFormat *format = &dataset->info.format;
    format->shape = shape;
    format->scale = scale;
    format->shift = shift;
    return true;
}
