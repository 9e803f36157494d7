/* Resizes a table of position embeddings to another grid of patches. */
#pragma once

#include "base/config/settings.h"

/* Both are PyTorch's bicubic interpolate, without align_corners. */
typedef enum PositionFilter {
    POSITIONS_BICUBIC,     /* as transformers calls it */
    POSITIONS_ANTIALIASED, /* as timm does: Pillow's filter */
} PositionFilter;

/* The grid of a table with so many rows: that of the `input` which it came with, which may be
 * zeroed, or else a square. Zeros if neither fits. */
Pair positions_grid(int64_t rows, Shape input, int64_t patch);

/* A table is [1 + height * width of its grid, features]. The first row, the class token's, is kept.
 */
void positions_resize(float *to, Pair to_grid, const float *from, Pair from_grid, int64_t features,
                      PositionFilter filter);
