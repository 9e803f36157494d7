#include "cli/report/axis.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { WANTED_TICKS = 5, LABEL_BYTES = 14 };

/* Beyond this, the length of an axis could overflow. */
static const double largest = 1e150;

void extent_widen(Extent *extent, double value)
{
    if (fabs(value) < largest)
        *extent = (Extent){fmin(extent->low, value), fmax(extent->high, value)};
}

static double warp(double value, bool logarithmic)
{
    return logarithmic ? log10(fmax(value, 1 / largest)) : value;
}

static double unwarp(double value, bool logarithmic)
{
    return logarithmic ? pow(10, value) : value;
}

static int compare_numbers(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

Extent extent_without_outliers(Extent whole, double *values, int count, bool logarithmic)
{
    if (count < 5)
        return whole;
    qsort(values, count, sizeof *values, compare_numbers);
    int tail = count / 10 + 1;
    double low = warp(values[tail], logarithmic);
    double high = warp(values[count - 1 - tail], logarithmic);
    double reach = 3 * (high - low);
    if (reach <= 0)
        return whole;
    return (Extent){fmax(whole.low, unwarp(low - reach, logarithmic)),
                    fmin(whole.high, unwarp(high + reach, logarithmic))};
}

static ShortText tick_text(double value, Notation notation)
{
    static const char *const suffixes[] = {"", "k", "M", "G", "T"};
    if (notation == NOTATION_CLOCK && value >= 60 && value < 1e15)
        return clock_text(value);
    double size = fabs(value);
    int thousands = size >= 1e3 && size < 1e15 ? (int)(log10(size) / 3) : 0;
    if (notation == NOTATION_PERCENT)
        return short_text("%.5g%%", 100 * value);
    if (size > 0 && (size < 0.99e-3 || size >= 1e15)) {
        int exponent = (int)floor(log10(size) + 1e-9);
        return short_text("%.3ge%d", value / pow(10, exponent), exponent);
    }
    return short_text("%.6g%s%s", value / pow(1e3, thousands), suffixes[thousands],
                      notation == NOTATION_CLOCK && size > 0 ? " s" : "");
}

static void add_round_tick(ChartAxis *axis, double value, Notation notation)
{
    double place = axis_place(axis, value);
    bool is_possible = notation != NOTATION_PERCENT || (value >= 0 && value < 1 + 1e-9);
    if (place > -1e-9 && place < 1 + 1e-9 && is_possible && axis->tick_count < AXIS_MAX_TICKS)
        axis->ticks[axis->tick_count++] = (Tick){value, tick_text(value, notation)};
}

static double round_step(double least, Notation notation)
{
    static const double clock_steps[] = {15,   30,   60,   120,   300,   600,  900,
                                         1800, 3600, 7200, 21600, 43200, 86400};
    for (int i = 0; notation == NOTATION_CLOCK && least > 10 && i < COUNT_OF(clock_steps); i++)
        if (clock_steps[i] >= least)
            return clock_steps[i];
    double unit = notation == NOTATION_CLOCK && least > 10 ? 3600 : 1;
    double power = unit * pow(10, floor(log10(least / unit)));
    double factor = least / power;
    double step = power * (factor <= 1 ? 1 : factor <= 2 ? 2 : factor <= 5 ? 5 : 10);
    return notation == NOTATION_COUNT ? fmax(step, 1) : step;
}

static void add_even_ticks(ChartAxis *axis, Notation notation)
{
    double step = round_step((axis->extent.high - axis->extent.low) / (WANTED_TICKS + 1), notation);
    double first = floor(axis->extent.low / step);
    for (int i = 0; i < AXIS_MAX_TICKS; i++)
        add_round_tick(axis, (first + i) * step + 0.0, notation);
}

static void add_decade_ticks(ChartAxis *axis, double decades, Notation notation)
{
    int stride = (int)ceil(decades / (WANTED_TICKS + 2));
    int first = stride * (int)floor(log10(axis->extent.low) / stride);
    for (int i = 0; i < AXIS_MAX_TICKS; i++) {
        double power = pow(10, first + i * stride);
        add_round_tick(axis, power, notation);
        if (decades < 2.2) {
            add_round_tick(axis, 2 * power, notation);
            add_round_tick(axis, 5 * power, notation);
        } else if (decades < 3) {
            add_round_tick(axis, 3 * power, notation);
        }
    }
}

ChartAxis axis_over(Extent extent, bool logarithmic, Notation notation, double margin)
{
    if (extent.low > extent.high)
        extent = (Extent){0, 1};
    logarithmic = logarithmic && extent.low > 0;
    double low = warp(extent.low, logarithmic);
    double high = warp(extent.high, logarithmic);
    double spare = margin * (high - low);
    if (high - low <= 1e-5 * fmax(fabs(high), logarithmic) + 1 / largest)
        spare = logarithmic || fabs(high) < 1 / largest ? 0.5 : 0.1 * fabs(high);
    ChartAxis axis = {
        .logarithmic = logarithmic,
        .extent = {unwarp(low - spare, logarithmic), unwarp(high + spare, logarithmic)}};
    double decades = high - low + 2 * spare;
    if (logarithmic && decades > 0.9)
        add_decade_ticks(&axis, decades, notation);
    else
        add_even_ticks(&axis, notation);
    return axis;
}

void axis_add_tick(ChartAxis *axis, double value, const char *label)
{
    const Tick *last = axis->tick_count ? &axis->ticks[axis->tick_count - 1] : NULL;
    if (axis->tick_count == AXIS_MAX_TICKS ||
        (last && axis_place(axis, value) - axis_place(axis, last->value) < 0.09))
        return;
    int length = (int)strnlen(label, LABEL_BYTES);
    while (length && (label[length] & 0xC0) == 0x80)
        length--;
    axis->ticks[axis->tick_count++] =
        (Tick){value, short_text("%.*s%s", length, label, label[length] ? "…" : "")};
}

double axis_place(const ChartAxis *axis, double value)
{
    double low = warp(axis->extent.low, axis->logarithmic);
    double high = warp(axis->extent.high, axis->logarithmic);
    return (warp(value, axis->logarithmic) - low) / (high - low);
}
