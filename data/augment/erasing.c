/* torchvision's RandomErasing, whose zeros in a normalised image are the mean in a stored one. */
#include "data/augment/augmentation.h"
#include "data/augment/patch.h"

#include <math.h>
#include <string.h>

typedef struct Erasing {
    Origin origin;
    double probability;
    Numbers scale;
    Numbers ratio;
} Erasing;

static void store_mean(void *pixel, const SampleFormat *format)
{
    for (int64_t i = 0; i < shape_columns(format->shape); i++) {
        float mean = (0 - format->shift[i]) / format->scale[i];
        if (format->shape.type == TYPE_U8)
            ((uint8_t *)pixel)[i] = (uint8_t)lrintf(fminf(fmaxf(mean, 0), UINT8_MAX));
        else if (format->shape.type == TYPE_U16)
            ((uint16_t *)pixel)[i] = (uint16_t)lrintf(fminf(fmaxf(mean, 0), UINT16_MAX));
        else
            ((float *)pixel)[i] = mean;
    }
}

static void fill(Canvas image, Patch patch)
{
    int64_t stride = image.width * image.pixel_bytes;
    uint8_t *corner =
        image.bytes + patch.rows.first * stride + patch.columns.first * image.pixel_bytes;
    store_mean(corner, image.format);
    for (int64_t x = 1; x < patch.columns.count; x++)
        memcpy(corner + x * image.pixel_bytes, corner, image.pixel_bytes);
    for (int64_t y = 1; y < patch.rows.count; y++)
        memcpy(corner + y * stride, corner, patch.columns.count * image.pixel_bytes);
}

static bool erase(Canvas image, const void *settings, Rng rng, Error *err)
{
    (void)err;
    const Erasing *erasing = settings;
    if (random_unit(rng_next(&rng).word[0]) >= erasing->probability)
        return true;
    /* Here torchvision's ratio is height over width, so the patch is drawn on its side. */
    ImageSize turned = {image.width, image.height};
    for (int attempt = 0; attempt < PATCH_ATTEMPTS; attempt++) {
        Patch patch;
        if (patch_attempt(&patch, turned, erasing->scale, erasing->ratio, &rng) &&
            patch.rows.count < turned.height && patch.columns.count < turned.width) {
            fill(image, (Patch){patch.columns, patch.rows});
            break;
        }
    }
    return true;
}

static bool check(const void *settings, Error *err)
{
    const Erasing *erasing = settings;
    return patch_check(&erasing->origin, erasing->scale, erasing->ratio, err);
}

static const Field fields[] = {
    {FIELD(Erasing, probability), .default_text = "0.5", .min = {CLOSED, 0}, .max = {CLOSED, 1},
     .help = "The chance that an image loses a rectangle."},
    {FIELD(Erasing, scale), .default_text = "[0.02, 0.33]", .min = {CLOSED, 0}, .max = {CLOSED, 1},
     .help = "The lowest and highest part of the image's area that is erased."},
    {FIELD(Erasing, ratio), .default_text = "[0.3, 3.3]", .min = {CLOSED, 1e-3},
     .max = {CLOSED, 1e3}, .help = "The lowest and highest height over width of the rectangle."},
};

const Augmentation random_erasing = {
    .section = {.name = "random_erasing",
                .help = "Fills a random rectangle with the mean of `normalize`, as torchvision's "
                        "RandomErasing does.",
                SECTION(Erasing, fields),
                .shorthand = "probability"},
    .check = check,
    .apply = erase,
};
