#include "model/io/positions.h"

#include "base/batch.h"

#include <math.h>
#include <string.h>

Pair positions_grid(int64_t rows, Shape input, int64_t patch)
{
    if (rows < 2 || rows > MAX_SEQUENCE)
        return (Pair){0};
    Pair told = {input.dims[0] / patch, input.dims[1] / patch};
    if (told.height < rows && told.width < rows && 1 + told.height * told.width == rows)
        return told;
    int64_t side = llround(sqrt((double)(rows - 1)));
    return 1 + side * side == rows ? (Pair){side, side} : (Pair){0};
}

/* Keys' cubic convolution kernel. */
static double cubic(double distance, double a)
{
    double x = fabs(distance);
    if (x < 1)
        return ((a + 2) * x - (a + 3)) * x * x + 1;
    return x < 2 ? (((x - 5) * x + 8) * x - 4) * a : 0;
}

/* The four nearest inputs, with the edge repeated. */
static void add_bicubic_taps(double *taps, int64_t inputs, double centre)
{
    int64_t first = (int64_t)floor(centre) - 1;
    for (int64_t i = first; i < first + 4; i++)
        taps[smaller(larger(i, 0), inputs - 1)] += cubic((double)i - centre, -0.75);
}

/* A kernel that widens as the grid shrinks, and is cut off at the edge. */
static void add_antialiased_taps(double *taps, int64_t inputs, double centre, double step)
{
    double total = 0;
    for (int64_t i = 0; i < inputs; i++) {
        taps[i] = cubic(((double)i - centre) / fmax(step, 1), -0.5);
        total += taps[i];
    }
    for (int64_t i = 0; i < inputs; i++)
        taps[i] /= total;
}

/* Resizes one axis: [inputs, length] -> [outputs, length]. */
static void resize_axis(float *to, int64_t outputs, const float *from, int64_t inputs,
                        int64_t length, PositionFilter filter)
{
    ScratchArena arena = {0};
    double *taps = ARENA_NEW(&arena, double, inputs);
    double *sums = ARENA_NEW(&arena, double, length);
    double step = (double)inputs / (double)outputs;
    for (int64_t output = 0; output < outputs; output++) {
        memset(taps, 0, inputs * sizeof *taps);
        memset(sums, 0, length * sizeof *sums);
        double centre = ((double)output + 0.5) * step - 0.5;
        if (filter == POSITIONS_BICUBIC)
            add_bicubic_taps(taps, inputs, centre);
        else
            add_antialiased_taps(taps, inputs, centre, step);
        for (int64_t input = 0; input < inputs; input++)
            for (int64_t i = 0; taps[input] != 0 && i < length; i++)
                sums[i] += taps[input] * from[input * length + i];
        for (int64_t i = 0; i < length; i++)
            to[output * length + i] = (float)sums[i];
    }
}

void positions_resize(float *to, Pair to_grid, const float *from, Pair from_grid, int64_t features,
                      PositionFilter filter)
{
    memcpy(to, from, features * sizeof *to);
    ScratchArena arena = {0};
    int64_t from_row = from_grid.width * features, to_row = to_grid.width * features;
    float *halfway = ARENA_NEW(&arena, float, from_grid.height *to_row);
    for (int64_t row = 0; row < from_grid.height; row++)
        resize_axis(halfway + row * to_row, to_grid.width, from + features + row * from_row,
                    from_grid.width, features, filter);
    resize_axis(to + features, to_grid.height, halfway, from_grid.height, to_row, filter);
}
