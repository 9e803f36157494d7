/* Affine warps, and torchvision's RandomRotation. */
#include "base/portable_math.h"
#include "data/augment/interval.h"
#include "data/augment/operations.h"
#include "data/image/raster.h"

#include <math.h>
#include <string.h>

/* A place in the source, in fixed point, so that a row is walked by integer additions. */
typedef struct SourcePoint {
    int64_t x;
    int64_t y;
} SourcePoint;

enum { POINT_BITS = 32 };

/* Where the result's pixels come from: its first, and the steps along a row and down a column. */
typedef struct InverseMap {
    SourcePoint first;
    SourcePoint across;
    SourcePoint down;
} InverseMap;

static SourcePoint point(double x, double y)
{
    return (SourcePoint){llrint(ldexp(x, POINT_BITS)), llrint(ldexp(y, POINT_BITS))};
}

static SourcePoint advanced(SourcePoint from, SourcePoint step, int64_t count)
{
    return (SourcePoint){from.x + count * step.x, from.y + count * step.y};
}

static InverseMap rotation(Canvas image, double degrees)
{
    double cosine = portable_cos(degrees * M_PI / 180);
    double sine = portable_sin(degrees * M_PI / 180);
    double middle_x = (double)image.width / 2;
    double middle_y = (double)image.height / 2;
    double x = 0.5 - middle_x;
    double y = 0.5 - middle_y;
    return (InverseMap){point(middle_x + cosine * x - sine * y, middle_y + sine * x + cosine * y),
                        point(cosine, sine), point(-sine, cosine)};
}

/* The centre of the first pixel is at (0.5, 0.5). */
static InverseMap inverse_map(Canvas image, Warp warp, double amount)
{
    switch (warp) {
    case WARP_SHEAR_X:
        return (InverseMap){point(0.5 + amount / 2, 0.5), point(1, 0), point(amount, 1)};
    case WARP_SHEAR_Y:
        return (InverseMap){point(0.5, 0.5 + amount / 2), point(1, amount), point(0, 1)};
    case WARP_TRANSLATE_X:
        return (InverseMap){point(0.5 - trunc(amount), 0.5), point(1, 0), point(0, 1)};
    case WARP_TRANSLATE_Y:
        return (InverseMap){point(0.5, 0.5 - trunc(amount)), point(1, 0), point(0, 1)};
    default:
        return rotation(image, amount);
    }
}

/* Narrows [*first, *end) to the steps at which start + i * step lies within `size` pixels. */
static void clip_steps(int64_t *first, int64_t *end, int64_t start, int64_t step, int64_t size)
{
    int64_t last = (size << POINT_BITS) - 1;
    if (step < 0) {
        start = last - start;
        step = -step;
    }
    if (start > last || (start < 0 && step == 0)) {
        *end = 0;
    } else if (step > 0) {
        *first = larger(*first, start < 0 ? divide_up(-start, step) : 0);
        *end = smaller(*end, (last - start) / step + 1);
    }
}

SPECIALISED void warp_rows(Canvas image, const uint8_t *source, InverseMap map, int64_t pixel_bytes)
{
    int64_t stride = image.width * pixel_bytes;
    for (int64_t y = 0; y < image.height; y++) {
        uint8_t *row = memset(image.bytes + y * stride, 0, stride);
        SourcePoint start = advanced(map.first, map.down, y);
        int64_t first = 0;
        int64_t end = image.width;
        clip_steps(&first, &end, start.x, map.across.x, image.width);
        clip_steps(&first, &end, start.y, map.across.y, image.height);
        for (int64_t x = first; x < end; x++) {
            SourcePoint at = advanced(start, map.across, x);
            int64_t index = (at.y >> POINT_BITS) * image.width + (at.x >> POINT_BITS);
            memcpy(row + x * pixel_bytes, source + index * pixel_bytes, pixel_bytes);
        }
    }
}

bool canvas_warp(Canvas image, Warp warp, double amount, Error *err)
{
    const uint8_t *source = canvas_copy(image, err);
    if (!source)
        return false;
    InverseMap map = inverse_map(image, warp, amount);
    /* Constant sizes give the common pixels loops of their own. */
    if (image.pixel_bytes == 1)
        warp_rows(image, source, map, 1);
    else if (image.pixel_bytes == 2)
        warp_rows(image, source, map, 2);
    else if (image.pixel_bytes == 3)
        warp_rows(image, source, map, 3);
    else if (image.pixel_bytes == 6)
        warp_rows(image, source, map, 6);
    else
        warp_rows(image, source, map, image.pixel_bytes);
    return true;
}

typedef struct Rotation {
    Origin origin;
    Numbers degrees;
} Rotation;

static bool rotate(Canvas image, const void *settings, Rng rng, Error *err)
{
    Interval degrees = interval_about(0, ((const Rotation *)settings)->degrees);
    return canvas_warp(image, WARP_ROTATE, interval_draw(degrees, rng_next(&rng).word[0]), err);
}

static bool check(const void *settings, Error *err)
{
    const Rotation *own = settings;
    return interval_check(&own->origin, "degrees", own->degrees, err);
}

static const Field fields[] = {
    {FIELD(Rotation, degrees), .required = true, .min = {CLOSED, -360}, .max = {CLOSED, 360},
     .help = "The largest angle either way, or the lowest and highest, counter-clockwise."},
};

const Augmentation random_rotation = {
    .section = {.name = "random_rotation",
                .help = "Turns the image about its centre by a random angle, as torchvision's "
                        "RandomRotation does. The corners become zeros.",
                SECTION(Rotation, fields),
                .shorthand = "degrees"},
    .check = check,
    .apply = rotate,
};
