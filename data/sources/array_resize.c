#include "data/sources/array_resize.h"

#include "data/image/raster.h"

#include <inttypes.h>
#include <string.h>

static bool same_size(Shape a, Shape b)
{
    return a.rank != 3 || (a.dims[0] == b.dims[0] && a.dims[1] == b.dims[1]);
}

bool array_resized_shape(Shape *shape, Shape stored, const DataSettings *settings, Error *err)
{
    const Origin *origin = &settings->origin;
    Pair size = settings->size;
    *shape = stored;
    if (stored.rank != 3)
        return (!size.height && !settings->channels) ||
               settings_refuse(err, origin, size.height ? "size" : "channels",
                               "it is for images, and the samples are vectors of %s features; "
                               "remove this key, or save the array as N x H x W",
                               shape_text(stored).text);
    int64_t channels = stored.dims[2];
    if (settings->channels && settings->channels != channels && channels != 1)
        return settings_refuse(err, origin, "channels",
                               "only grey can be repeated, and the images are %s; give %" PRId64,
                               shape_text(stored).text, channels);
    if (size.height)
        *shape = SHAPE(stored.type, size.height, size.width, channels);
    if (settings->channels)
        shape->dims[2] = settings->channels;
    return same_size(*shape, stored) || stored.type == TYPE_F32 || shape_is_picture(stored) ||
           settings_refuse(err, origin, "size",
                           "pixels are resized with 1 or 3 channels, and the images are %s; save "
                           "them as float32, which may have any",
                           shape_text(stored).text);
}

/* In place, so from the end. */
SPECIALISED void repeat_values(uint8_t *values, int64_t count, int64_t times, int64_t bytes)
{
    for (int64_t i = count - 1; i >= 0; i--)
        for (int64_t copy = times - 1; copy >= 0; copy--)
            memmove(values + (i * times + copy) * bytes, values + i * bytes, bytes);
}

static void repeat_grey(void *sample, Shape shape)
{
    int64_t pixels = shape_rows(shape);
    if (shape.type == TYPE_U8)
        repeat_values(sample, pixels, shape.dims[2], sizeof(uint8_t));
    else if (shape.type == TYPE_U16)
        repeat_values(sample, pixels, shape.dims[2], sizeof(uint16_t));
    else
        repeat_values(sample, pixels, shape.dims[2], sizeof(float));
}

static bool load_stored(void *pixels, const Array *array, int64_t index, int bit_depth, Error *err)
{
    array_copy_sample(pixels, array, index);
    Shape shape = array_sample_shape(array);
    if (shape.type != TYPE_U16 || shape.rank != 3)
        return true;
    Raster all = raster_dense(pixels, (ImageSize){1, shape_elements(shape)},
                              (PixelFormat){.channels = 1, .wide = true});
    return raster_fill_range(&all, bit_depth, err) || fail_within(err, "sample %" PRId64, index);
}

bool array_load_resized(void *sample, const Array *array, int64_t index, const ResizePolicy *policy,
                        Workspace *workspace, Error *err)
{
    Shape stored = array_sample_shape(array);
    Shape shape = policy->sample;
    bool resizes = !same_size(shape, stored);
    if (resizes && !scratch_reserve(&workspace->file, shape_bytes(stored), err))
        return false;
    if (!load_stored(resizes ? workspace->file.data : sample, array, index, policy->bit_depth, err))
        return false;
    if (resizes) {
        ImageSize size = {stored.dims[0], stored.dims[1]};
        ResizeGeometry geometry = resize_geometry(policy, size, NULL);
        Shape resized = SHAPE(stored.type, shape.dims[0], shape.dims[1], stored.dims[2]);
        if (!image_resample(sample, resized, &workspace->images, workspace->file.data, size,
                            &geometry, err))
            return false;
    }
    if (shape_columns(shape) != shape_columns(stored))
        repeat_grey(sample, shape);
    return true;
}
