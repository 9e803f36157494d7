/* The augmentations that make one image of two. */
#include "data/augment/augmentation.h"

#include <math.h>
#include <string.h>

typedef struct Mixing {
    Origin origin;
    double alpha;
} Mixing;

/* Pixels are blended in fixed point, with a share of `own` in ONE. */
enum { SHARE_BITS = 16, ONE = 1 << SHARE_BITS };

static inline uint32_t blend_pixel(uint32_t value, uint32_t other, uint32_t own)
{
    return (value * own + other * (ONE - own) + ONE / 2) >> SHARE_BITS;
}

static float blend(Canvas image, const uint8_t *image_b, const void *settings, Rng rng)
{
    uint32_t own = (uint32_t)lrint(rng_beta(&rng, ((const Mixing *)settings)->alpha) * ONE);
    float share = (float)own / ONE;
    int64_t count = shape_elements(image.format->shape);
    if (image.format->shape.type == TYPE_U8) {
#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            image.bytes[i] = (uint8_t)blend_pixel(image.bytes[i], image_b[i], own);
    } else if (image.format->shape.type == TYPE_U16) {
        uint16_t *values = (uint16_t *)image.bytes;
#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            values[i] = (uint16_t)blend_pixel(values[i], ((const uint16_t *)image_b)[i], own);
    } else {
        float *values = (float *)image.bytes;
#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            values[i] = values[i] * share + ((const float *)image_b)[i] * (1 - share);
    }
    return share;
}

/* About `part` of a side, around a random centre, less what sticks out. */
static Range clipped_span(int64_t side, double part, uint32_t word)
{
    int64_t centre = random_below(word, side);
    int64_t half = (int64_t)(part * (double)side / 2);
    int64_t first = larger(centre - half, 0);
    return (Range){first, smaller(centre + half, side) - first};
}

static float paste(Canvas image, const uint8_t *image_b, const void *settings, Rng rng)
{
    double part = sqrt(1 - rng_beta(&rng, ((const Mixing *)settings)->alpha));
    RandomWords drawn = rng_next(&rng);
    Range rows = clipped_span(image.height, part, drawn.word[0]);
    Range columns = clipped_span(image.width, part, drawn.word[1]);
    for (int64_t y = rows.first; y < rows.first + rows.count; y++) {
        int64_t offset = (y * image.width + columns.first) * image.pixel_bytes;
        memcpy(image.bytes + offset, image_b + offset, columns.count * image.pixel_bytes);
    }
    return (float)(1 - (double)(rows.count * columns.count) / (double)(image.height * image.width));
}

#define ALPHA(usual)                                                                          \
    {                                                                                         \
        FIELD(Mixing, alpha), .default_text = (usual), .min = {CLOSED, 1e-3},                 \
                              .max = {CLOSED, 1e3},                                           \
                              .help = "An image keeps a share drawn from Beta(alpha, alpha)." \
    }

static const Field mixup_fields[] = {ALPHA("0.2")};
static const Field cutmix_fields[] = {ALPHA("1")};

const Augmentation mixup = {
    .section = {.name = "mixup",
                .help = "Blends each image, and its target, with another of its micro-batch. It "
                        "comes last; beside cutmix, each micro-batch takes one of the two.",
                SECTION(Mixing, mixup_fields),
                .shorthand = "alpha"},
    .mix = blend,
};

const Augmentation cutmix = {
    .section =
        {.name = "cutmix",
         .help =
             "Pastes in a rectangle of another image of the micro-batch, and shares the "
             "target by area. It comes last; beside mixup, each micro-batch takes one of the two.",
         SECTION(Mixing, cutmix_fields),
         .shorthand = "alpha"},
    .mix = paste,
};
