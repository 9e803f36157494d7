/* How EXIF says that a stored image is to be turned. */
#pragma once

#include "data/image/raster.h"

/* What comes before the TIFF header in a JPEG's segment, with the string's own final zero. */
#define EXIF_PREFIX "Exif\0"

/* The upright image is the stored one transposed, and then mirrored. */
typedef struct Orientation {
    bool transposed;
    bool left_to_right;
    bool top_to_bottom;
} Orientation;

/* `exif` starts at the TIFF header. If it is empty or makes no sense the image is taken as upright,
 * as viewers take it. Fails only without memory. */
bool orientation_read(Orientation *orientation, ImageScratch *scratch, Bytes exif, Error *err);
