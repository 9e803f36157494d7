#include "data/sources/bit_depth.h"

/* Sensors come in steps of two bits. */
enum { LEAST_BIT_DEPTH = 8, BIT_DEPTH_STEP = 2 };

int bit_depth_known(const OpenArgs *args)
{
    if (args->settings->bit_depth)
        return (int)args->settings->bit_depth;
    if (args->request.predates_bit_depth)
        return FULL_BIT_DEPTH;
    return args->train ? args->train->bit_depth : 0;
}

bool bit_depth_is_full(int32_t peak)
{
    return peak >= 1 << (FULL_BIT_DEPTH - BIT_DEPTH_STEP);
}

static bool all_at_most(Numbers numbers, double most)
{
    for (int i = 0; i < numbers.count; i++)
        if (numbers.values[i] > most)
            return false;
    return true;
}

int bit_depth_choose(const OpenArgs *args, int32_t peak)
{
    if (peak == 0 || bit_depth_is_full(peak))
        return FULL_BIT_DEPTH;
    /* A mean and a std as small as the dark pixels were measured on those. */
    const Normalize *normalize = &args->settings->normalize;
    double brightest = (double)peak / UINT16_MAX;
    bool is_made_up_for =
        all_at_most(normalize->mean, brightest) && all_at_most(normalize->std, brightest);
    int bits = is_made_up_for ? FULL_BIT_DEPTH : LEAST_BIT_DEPTH;
    while (peak >= 1 << bits)
        bits += BIT_DEPTH_STEP;
    notes_add(args->request.notes, "input",
              "16-bit pixels go up to %d, %s, so data.bit_depth is %d and %d is white", peak,
              is_made_up_for ? "as data.normalize expects" : "of a possible 65535", bits,
              (1 << bits) - 1);
    return bits;
}
