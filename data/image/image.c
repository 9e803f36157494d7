/* An image is resized as it is stored. Mirroring is folded into the filter's taps, and only the
 * small result is transposed. */
#include "data/image/image.h"

#include "data/image/codec.h"
#include "data/image/resample.h"

#include <assert.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct Picture {
    const Codec *codec;
    ImageSize size; /* upright */
    Orientation orientation;
} Picture;

/* Rows and columns are those of the stored image, after reduction. */
typedef struct ImagePlan {
    int reduction;
    bool transposed;
    Taps rows, columns;
} ImagePlan;

void image_workspace_release(ImageWorkspace *workspace)
{
    ImageScratch all[] = {workspace->exif,    workspace->row_taps,  workspace->column_taps,
                          workspace->decoded, workspace->converted, workspace->halfway,
                          workspace->sideways};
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
    if (header.size.height * header.size.width > MAX_IMAGE_PIXELS)
        return refuse(err,
                      "the image is %" PRId64 " wide and %" PRId64 " high, past the limit of %d "
                      "pixels; shrink it or cut it into tiles",
                      header.size.width, header.size.height, MAX_IMAGE_PIXELS);
    if (!orientation_read(&picture->orientation, &workspace->exif, header.exif, err))
        return false;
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

/* Clears the output around the resized part, and returns that part. */
static Raster pad_output(void *pixels, Shape shape, const ResizeGeometry *geometry)
{
    assert(shape.rank == 3 && (shape.dims[2] == 1 || shape.dims[2] == 3));
    assert(shape.type == TYPE_U8 || shape.type == TYPE_U16);
    assert(geometry->rows.first + geometry->rows.count <= shape.dims[0]);
    assert(geometry->columns.first + geometry->columns.count <= shape.dims[1]);
    if (geometry->rows.count < shape.dims[0] || geometry->columns.count < shape.dims[1])
        memset(pixels, 0, shape_bytes(shape));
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

bool image_render(void *pixels, Shape shape, ImageWorkspace *workspace, Bytes file,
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
    return picture.codec->decode(&source, &workspace->decoded, file, &request, err) &&
           match_format(&source, workspace, target.format, err) &&
           resize(&target, workspace, &source, &plan, err);
}

bool image_resample(void *pixels, Shape shape, ImageWorkspace *workspace, const void *source,
                    ImageSize size, const ResizeGeometry *geometry, Error *err)
{
    ImagePlan plan;
    if (!plan_resize(&plan, workspace, &(Picture){.size = size}, geometry, err))
        return false;
    Raster target = pad_output(pixels, shape, geometry);
    Raster whole = raster_dense((void *)source, size, target.format);
    Raster window = raster_crop(&whole, plan_window(&plan));
    return resize(&target, workspace, &window, &plan, err);
}
