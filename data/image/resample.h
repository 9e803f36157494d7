/* The two passes of a resize, on grey or RGB. Each rounds and clamps to the pixels' type, as
 * Pillow's do. Sums are of integers, so every processor gives the same bytes. */
#pragma once

#include "data/image/taps.h"

/* Changes the width. */
void resample_across(const Raster *target, const Raster *source, const Taps *taps);

/* Changes the height. */
void resample_down(const Raster *target, const Raster *source, const Taps *taps);

/* These do the bulk of a pass if the processor and the format allow, and return how many leading
 * rows, or leading samples of each row, are done. */
#ifdef __x86_64__
int64_t resample_across_avx2(const Raster *target, const Raster *source, const Taps *taps);
int64_t resample_down_avx2(const Raster *target, const Raster *source, const Taps *taps);
#else
#define resample_across_avx2(target, source, taps) 0
#define resample_down_avx2(target, source, taps) 0
#endif
