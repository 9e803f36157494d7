/* The two passes of a resize, on grey or RGB. Each rounds and clamps to the pixels' type, as
 * Pillow's do. Sums are of integers, so every processor gives the same bytes. */
#pragma once

#include "data/image/raster.h"

/* Output pixel i covers the source from origin + i * step to origin + (i + 1) * step. */
typedef struct ResampleAxis {
    double origin;
    double step; /* negative to mirror */
    int64_t outputs;
    int64_t inputs;
} ResampleAxis;

/* Weights fit 16 bits, and a weighted sum of 16-bit samples fits 32. */
enum { WEIGHT_BITS = 14, WEIGHT_ONE = 1 << WEIGHT_BITS, TAP_GROUP = 4 };

/* The filter along one axis.
 * Output i is the sum over t < count of weights[i * stride + t] * source[first[i] + t]. */
typedef struct Taps {
    Range source;     /* all that is read; `first` counts from its start */
    int64_t count;    /* the same for every output */
    int64_t stride;   /* `count` padded with zeros to whole groups */
    int32_t *first;   /* [outputs] */
    int16_t *weights; /* [outputs, stride]; each output's add up to WEIGHT_ONE exactly */
} Taps;

/* The tables live in `scratch`. */
bool taps_plan(Taps *taps, ImageScratch *scratch, ResampleAxis axis, Interpolation interpolation,
               Error *err);

/* Changes the width. */
void resample_across(const Raster *target, const Raster *source, const Taps *taps);

/* Changes the height. */
void resample_down(const Raster *target, const Raster *source, const Taps *taps);

/* Output `index` along an axis of floats, whose every position is `length` consecutive ones. */
void resample_floats(float *target, const float *source, int64_t length, const Taps *taps,
                     int64_t index);

/* These do the bulk of a pass if the processor and the format allow, and return how many leading
 * rows, or leading samples of each row, are done. */
#ifdef __x86_64__
int64_t resample_across_avx2(const Raster *target, const Raster *source, const Taps *taps);
int64_t resample_down_avx2(const Raster *target, const Raster *source, const Taps *taps);
#else
#define resample_across_avx2(target, source, taps) 0
#define resample_down_avx2(target, source, taps) 0
#endif
