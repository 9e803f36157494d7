/* The range of a chart along one direction, and where its labels go. */
#pragma once

#include "cli/report/page.h"

enum { AXIS_MAX_TICKS = 16 };

typedef struct Extent {
    double low;
    double high;
} Extent;

/* Holds nothing until it is widened. */
#define EXTENT_EMPTY ((Extent){INFINITY, -INFINITY})
void extent_widen(Extent *extent, double value);

/* The part of `whole` that is not far from most of `values`, which this sorts. */
Extent extent_without_outliers(Extent whole, double *values, int count, bool logarithmic);

typedef struct Tick {
    double value;
    ShortText label;
} Tick;

typedef struct ChartAxis {
    Extent extent;
    bool logarithmic;
    Tick ticks[AXIS_MAX_TICKS];
    int tick_count;
} ChartAxis;

/* With round ticks, and `margin` of the length to spare at each end. It is linear, whatever was
 * asked, if the extent is not positive. */
ChartAxis axis_over(Extent extent, bool logarithmic, Notation notation, double margin);

/* Labels a value of the caller's choice, if there is room between it and the last. */
void axis_add_tick(ChartAxis *axis, double value, const char *label);

/* From 0 to 1 within the extent. */
double axis_place(const ChartAxis *axis, double value);
