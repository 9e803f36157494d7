/* An image is resized as it is stored. Mirroring is folded into the filter's taps, and only the
 * small result is transposed. */
#include "data/image/image.h"

#include "data/image/codec.h"
#include "data/image/resample.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct Picture {
    const Codec *codec;
    ImageSize size; /* upright */
    Orientation orientation;
    bool is_wide;
} Picture;

/* Rows and columns are those of the stored image, after reduction. */
typedef struct ImagePlan {
    int reduction;
    bool transposed;
    Taps rows, columns;
} ImagePlan;

void image_workspace_release(ImageWorkspace *workspace)
{
    ImageScratch all[] = {workspace->exif,     workspace->row_taps,  workspace->column_taps,
                          workspace->decoded,  workspace->converted, workspace->halfway,
                          workspace->sideways, workspace->grey};
    for (int i = 0; i < COUNT_OF(all); i++)
        free(all[i].data);
}

static ImageSize size_transposed(ImageSize size)
{
    return (ImageSize){size.width, size.height};
}

static bool picture_open(Picture *picture, ImageWorkspace *workspace, Bytes file, Error *err)
{
    ImageHeader header;
    if (!codec_choose(&picture->codec, file, err) ||
        !picture->codec->read_header(&header, file, err))
        return false;
    if (!image_check_size(header.size, err) ||
        !orientation_read(&picture->orientation, &workspace->exif, &header, err))
        return false;
    picture->is_wide = header.is_wide;
    picture->size = picture->orientation.transposed ? size_transposed(header.size) : header.size;
    return true;
}

bool image_measure(ImageSize *size, ImageWorkspace *workspace, Bytes file, Error *err)
{
    Picture picture;
    if (!picture_open(&picture, workspace, file, err))
        return false;
    *size = picture.size;
    return true;
}

bool image_inspect(bool *is_wide, int32_t *peak, ImageWorkspace *workspace, Bytes file, Error *err)
{
    Picture picture;
    if (!picture_open(&picture, workspace, file, err))
        return false;
    *is_wide = picture.is_wide;
    if (!peak || !picture.is_wide || picture.codec->fills_range)
        return true;
    ImageSize size = picture.orientation.transposed ? size_transposed(picture.size) : picture.size;
    DecodeRequest request = {1, {{0, size.height}, {0, size.width}}, 1};
    Raster whole;
    if (!picture.codec->decode(&whole, &workspace->decoded, file, &request, err))
        return false;
    *peak = raster_peak(&whole);
    return true;
}

static ResampleAxis axis_as_stored(ResampleAxis axis, bool mirrored, int reduction)
{
    double origin = mirrored ? (double)axis.inputs - axis.origin : axis.origin;
    double step = mirrored ? -axis.step : axis.step;
    return (ResampleAxis){origin / reduction, step / reduction, axis.outputs,
                          divide_up(axis.inputs, reduction)};
}

static bool plan_resize(ImagePlan *plan, ImageWorkspace *workspace, const Picture *picture,
                        const ResizeGeometry *geometry, Error *err)
{
    assert(geometry->rows.count > 0 && geometry->columns.count > 0);
    ResampleAxis down = {geometry->top, geometry->height / (double)geometry->rows.count,
                         geometry->rows.count, picture->size.height};
    ResampleAxis across = {geometry->left, geometry->width / (double)geometry->columns.count,
                           geometry->columns.count, picture->size.width};

    int max_reduction = picture->codec ? picture->codec->max_reduction : 1;
    plan->reduction = 1;
    while (plan->reduction < max_reduction && 2 * plan->reduction <= fmin(down.step, across.step))
        plan->reduction *= 2;

    plan->transposed = picture->orientation.transposed;
    down = axis_as_stored(down, picture->orientation.top_to_bottom, plan->reduction);
    across = axis_as_stored(across, picture->orientation.left_to_right, plan->reduction);
    return taps_plan(&plan->rows, &workspace->row_taps, plan->transposed ? across : down,
                     geometry->interpolation, err) &&
           taps_plan(&plan->columns, &workspace->column_taps, plan->transposed ? down : across,
                     geometry->interpolation, err);
}

static PixelRect plan_window(const ImagePlan *plan)
{
    return (PixelRect){plan->rows.source, plan->columns.source};
}

static void clear_padding(void *pixels, Shape shape, const ResizeGeometry *geometry)
{
    assert(geometry->rows.first + geometry->rows.count <= shape.dims[0]);
    assert(geometry->columns.first + geometry->columns.count <= shape.dims[1]);
    if (geometry->rows.count < shape.dims[0] || geometry->columns.count < shape.dims[1])
        memset(pixels, 0, shape_bytes(shape));
}

/* Clears the output around the resized part, and returns that part. */
static Raster pad_output(void *pixels, Shape shape, const ResizeGeometry *geometry)
{
    assert(shape.rank == 3 && (shape.dims[2] == 1 || shape.dims[2] == 3));
    assert(shape.type == TYPE_U8 || shape.type == TYPE_U16);
    clear_padding(pixels, shape, geometry);
    PixelFormat format = {.channels = (int)shape.dims[2], .wide = shape.type == TYPE_U16};
    Raster whole = raster_dense(pixels, (ImageSize){shape.dims[0], shape.dims[1]}, format);
    return raster_crop(&whole, (PixelRect){geometry->rows, geometry->columns});
}

static bool match_format(Raster *raster, ImageWorkspace *workspace, PixelFormat format, Error *err)
{
    if (raster->format.channels == format.channels && raster->format.wide == format.wide)
        return true;
    Raster source = *raster;
    if (!raster_reserve(raster, &workspace->converted, source.size, format, err))
        return false;
    raster_convert(raster, &source);
    return true;
}

/* The upright width always changes first. The order shows where bicubic overshoot is clamped
 * between the passes, and must not depend on how the picture is stored. */
static bool resize(const Raster *target, ImageWorkspace *workspace, const Raster *source,
                   const ImagePlan *plan, Error *err)
{
    Raster halfway;
    ImageSize size = plan->transposed ? (ImageSize){target->size.width, source->size.width}
                                      : (ImageSize){source->size.height, target->size.width};
    if (!raster_reserve(&halfway, &workspace->halfway, size, target->format, err))
        return false;
    if (!plan->transposed) {
        resample_across(&halfway, source, &plan->columns);
        resample_down(target, &halfway, &plan->rows);
        return true;
    }

    Raster sideways;
    if (!raster_reserve(&sideways, &workspace->sideways, size_transposed(target->size),
                        target->format, err))
        return false;
    resample_down(&halfway, source, &plan->rows);
    resample_across(&sideways, &halfway, &plan->columns);
    raster_transpose(target, &sideways);
    return true;
}

/* Grey is resized before it is repeated, which gives the same pixels for a third of the work. */
static bool resize_decoded(const Raster *target, ImageWorkspace *workspace, Raster *source,
                           const ImagePlan *plan, Error *err)
{
    if (source->format.channels > 2 || target->format.channels == 1)
        return match_format(source, workspace, target->format, err) &&
               resize(target, workspace, source, plan, err);
    PixelFormat format = {.channels = 1, .wide = target->format.wide};
    Raster grey;
    if (!raster_reserve(&grey, &workspace->grey, target->size, format, err) ||
        !resize_decoded(&grey, workspace, source, plan, err))
        return false;
    raster_convert(target, &grey);
    return true;
}

bool image_render(void *pixels, Shape shape, ImageWorkspace *workspace, Bytes file, int bit_depth,
                  const ResizeGeometry *geometry, Error *err)
{
    Picture picture;
    ImagePlan plan;
    if (!picture_open(&picture, workspace, file, err) ||
        !plan_resize(&plan, workspace, &picture, geometry, err))
        return false;
    Raster target = pad_output(pixels, shape, geometry);
    DecodeRequest request = {plan.reduction, plan_window(&plan), target.format.channels};
    Raster source;
    if (!picture.codec->decode(&source, &workspace->decoded, file, &request, err))
        return false;
    if (!picture.codec->fills_range && !raster_fill_range(&source, bit_depth, err))
        return false;
    return resize_decoded(&target, workspace, &source, &plan, err);
}

static bool resize_floats(float *pixels, Shape shape, ImageWorkspace *workspace,
                          const float *source, ImageSize size, const ResizeGeometry *geometry,
                          const ImagePlan *plan, Error *err)
{
    int64_t channels = shape.dims[2];
    int64_t height = plan->rows.source.count;
    int64_t row = geometry->columns.count * channels;
    if (!scratch_reserve(&workspace->halfway, height * row * (int64_t)sizeof(float), err))
        return false;
    float *halfway = workspace->halfway.data;
    source += (plan->rows.source.first * size.width + plan->columns.source.first) * channels;
    for (int64_t y = 0; y < height; y++)
        for (int64_t x = 0; x < geometry->columns.count; x++)
            resample_floats(halfway + y * row + x * channels, source + y * size.width * channels,
                            channels, &plan->columns, x);
    clear_padding(pixels, shape, geometry);
    pixels += (geometry->rows.first * shape.dims[1] + geometry->columns.first) * channels;
    for (int64_t y = 0; y < geometry->rows.count; y++)
        resample_floats(pixels + y * shape.dims[1] * channels, halfway, row, &plan->rows, y);
    return true;
}

bool image_resample(void *pixels, Shape shape, ImageWorkspace *workspace, const void *source,
                    ImageSize size, const ResizeGeometry *geometry, Error *err)
{
    ImagePlan plan;
    if (!plan_resize(&plan, workspace, &(Picture){.size = size}, geometry, err))
        return false;
    if (shape.type == TYPE_F32)
        return resize_floats(pixels, shape, workspace, source, size, geometry, &plan, err);
    Raster target = pad_output(pixels, shape, geometry);
    Raster whole = raster_dense((void *)source, size, target.format);
    Raster window = raster_crop(&whole, plan_window(&plan));
    return resize(&target, workspace, &window, &plan, err);
}
