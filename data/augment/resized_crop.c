#include "data/augment/resized_crop.h"

#include "data/augment/augmentation.h"
#include "data/sources/resize.h"

#include <math.h>

const ResizedCrop *resized_crop_leading(Variants list)
{
    bool leads = list.count > 0 && list.values[0].section == &random_resized_crop.section;
    return leads ? list.values[0].settings : NULL;
}

/* The largest central patch whose shape is within the ratios. */
static Patch central_patch(ImageSize picture, Numbers ratio)
{
    int64_t height = llrint((double)picture.width / ratio.values[0]);
    int64_t width = llrint((double)picture.height * ratio.values[1]);
    height = larger(smaller(height, picture.height), 1);
    width = larger(smaller(width, picture.width), 1);
    return (Patch){{(picture.height - height) / 2, height}, {(picture.width - width) / 2, width}};
}

static Patch choose_patch(RandomCrop crop, ImageSize picture)
{
    Patch patch;
    for (int attempt = 0; attempt < PATCH_ATTEMPTS; attempt++)
        if (patch_attempt(&patch, picture, crop.settings->scale, crop.settings->ratio, &crop.rng))
            return patch;
    return central_patch(picture, crop.settings->ratio);
}

ResizeGeometry resized_crop_geometry(RandomCrop crop, ImageSize picture, Shape sample,
                                     Interpolation interpolation)
{
    Patch patch = choose_patch(crop, picture);
    return (ResizeGeometry){.top = (double)patch.rows.first,
                            .left = (double)patch.columns.first,
                            .height = (double)patch.rows.count,
                            .width = (double)patch.columns.count,
                            .rows = {0, sample.dims[0]},
                            .columns = {0, sample.dims[1]},
                            .interpolation = interpolation};
}

double resized_crop_area(const ResizedCrop *settings, Shape sample)
{
    double for_height = (double)(sample.dims[0] * sample.dims[0]) * settings->ratio.values[1];
    double for_width = (double)(sample.dims[1] * sample.dims[1]) / settings->ratio.values[0];
    return fmax(for_height, for_width) / settings->scale.values[0];
}

static bool check(const void *settings, Error *err)
{
    const ResizedCrop *crop = settings;
    return patch_check(&crop->origin, crop->scale, crop->ratio, err);
}

static bool check_sample(const void *settings, Shape sample, Error *err)
{
    return shape_is_picture(sample) ||
           settings_refuse(err, settings, NULL,
                           "it resamples uint8 or uint16 pixels of 1 or 3 channels, and the "
                           "samples are %s %s; save them so, or use random_crop",
                           shape_text(sample).text, type_name(sample.type));
}

static bool resample(Canvas image, const void *settings, Rng rng, Error *err)
{
    Shape shape = image.format->shape;
    const uint8_t *copy = canvas_copy(image, err);
    if (!copy)
        return false;
    ImageSize size = {image.height, image.width};
    ResizeGeometry geometry =
        resized_crop_geometry((RandomCrop){settings, rng}, size, shape, INTERPOLATION_BILINEAR);
    return image_resample(image.bytes, shape, &image.workspace->images, copy, size, &geometry, err);
}

static const Field fields[] = {
    {FIELD(ResizedCrop, scale), .default_text = "[0.08, 1]", .min = {OPEN, 0}, .max = {CLOSED, 1},
     .help = "The lowest and highest part of the image's area that is cut out."},
    {FIELD(ResizedCrop, ratio), .default_text = "[0.75, 1.3333]", .min = {CLOSED, 1e-3},
     .max = {CLOSED, 1e3}, .help = "The lowest and highest width over height of the piece."},
};

const Augmentation random_resized_crop = {
    .section = {.name = "random_resized_crop",
                .help = "Cuts out a piece of random area and shape and scales it to the sample's "
                        "size, as torchvision's RandomResizedCrop does. For image files it "
                        "must come first, and takes the place of `resize` in training.",
                SECTION(ResizedCrop, fields)},
    .check = check,
    .check_sample = check_sample,
    .apply = resample,
};
