/* The augmentations that only move pixels. */
#include "data/augment/augmentation.h"

#include <stdlib.h>
#include <string.h>

/* Swaps pixels in pieces of at most 4 bytes. */
static inline void mirror(Canvas image, int64_t pixel_bytes, int piece_bytes)
{
    for (int64_t y = 0; y < image.height; y++) {
        uint8_t *left = image.bytes + y * image.width * pixel_bytes;
        uint8_t *right = left + (image.width - 1) * pixel_bytes;
        for (; left < right; left += pixel_bytes, right -= pixel_bytes) {
            for (int64_t i = 0; i < pixel_bytes; i += piece_bytes) {
                uint8_t piece[4];
                memcpy(piece, left + i, piece_bytes);
                memcpy(left + i, right + i, piece_bytes);
                memcpy(right + i, piece, piece_bytes);
            }
        }
    }
}

static bool flip(Canvas image, const void *settings, Rng rng, Error *err)
{
    (void)err;
    (void)settings;
    if (random_below(rng_next(&rng).word[0], 2) == 0)
        return true;
    /* Constant sizes give the common pixels loops of their own. */
    if (image.pixel_bytes == 1)
        mirror(image, 1, 1);
    else if (image.pixel_bytes == 3)
        mirror(image, 3, 3);
    else if (image.pixel_bytes % 4 == 0)
        mirror(image, image.pixel_bytes, 4);
    else
        mirror(image, image.pixel_bytes, 1);
    return true;
}

const Augmentation random_flip = {
    .section = {.name = "random_flip",
                .help = "Mirrors the image left to right, with probability 0.5.",
                .size = sizeof(Origin)},
    .apply = flip,
};

static bool flip_vertically(Canvas image, const void *settings, Rng rng, Error *err)
{
    (void)settings;
    if (random_below(rng_next(&rng).word[0], 2) == 0)
        return true;
    int64_t row_bytes = image.width * image.pixel_bytes;
    ImageScratch *spare = &image.workspace->pixels;
    if (!scratch_reserve(spare, row_bytes, err))
        return false;
    uint8_t *top = image.bytes;
    uint8_t *bottom = top + (image.height - 1) * row_bytes;
    for (; top < bottom; top += row_bytes, bottom -= row_bytes) {
        memcpy(spare->data, top, row_bytes);
        memcpy(top, bottom, row_bytes);
        memcpy(bottom, spare->data, row_bytes);
    }
    return true;
}

const Augmentation random_vertical_flip = {
    .section = {.name = "random_vertical_flip",
                .help = "Mirrors the image top to bottom, with probability 0.5.",
                .size = sizeof(Origin)},
    .apply = flip_vertically,
};

typedef struct PaddedCrop {
    Origin origin;
    int64_t padding;
} PaddedCrop;

/* bytes[i] becomes bytes[i + offset], or zero where that is outside. */
static void slide(uint8_t *bytes, int64_t size, int64_t offset)
{
    int64_t lost = smaller(llabs(offset), size);
    if (offset > 0) {
        memmove(bytes, bytes + lost, size - lost);
        memset(bytes + size - lost, 0, lost);
    } else if (offset < 0) {
        memmove(bytes + lost, bytes, size - lost);
        memset(bytes, 0, lost);
    }
}

/* Padding and cropping back to the same size is a slide by up to the padding, either way. */
static bool crop(Canvas image, const void *settings, Rng rng, Error *err)
{
    (void)err;
    int64_t padding = ((const PaddedCrop *)settings)->padding;
    RandomWords drawn = rng_next(&rng);
    int64_t top = random_below(drawn.word[0], 2 * padding + 1) - padding;
    int64_t left = random_below(drawn.word[1], 2 * padding + 1) - padding;
    int64_t row_bytes = image.width * image.pixel_bytes;
    slide(image.bytes, image.height * row_bytes, top * row_bytes);
    for (int64_t y = 0; y < image.height; y++)
        slide(image.bytes + y * row_bytes, row_bytes, left * image.pixel_bytes);
    return true;
}

static const Field crop_fields[] = {
    {FIELD(PaddedCrop, padding), .default_text = "4", .min = {CLOSED, 0}, .max = {CLOSED, 4096},
     .help = "The pixels added on each side."},
};

/* torchvision's RandomCrop(32) gives the size, which here would make most crops black. */
static bool check_padding(const void *settings, Shape sample, Error *err)
{
    const PaddedCrop *padded = settings;
    return padded->padding < larger(sample.dims[0], sample.dims[1]) ||
           settings_refuse(err, &padded->origin, "padding",
                           "%d pixels would leave little of a %s image; the number is the padding, "
                           "often 4, and the crop always has the image's size",
                           (int)padded->padding, shape_text(sample).text);
}

const Augmentation random_crop = {
    .section = {.name = "random_crop",
                .help = "Pads the stored image with zeros, then cuts a piece of its former size "
                        "from a random place, as torchvision's RandomCrop does.",
                SECTION(PaddedCrop, crop_fields),
                .shorthand = "padding"},
    .check_sample = check_padding,
    .apply = crop,
};
