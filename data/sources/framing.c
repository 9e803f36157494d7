#include "data/sources/framing.h"

#include <math.h>

bool shape_is_picture(Shape sample)
{
    return sample.rank == 3 && sample.type != TYPE_F32 &&
           (sample.dims[2] == 1 || sample.dims[2] == 3);
}

ResizePolicy fit_of(const DataSettings *settings, Shape sample)
{
    return (ResizePolicy){sample, settings->resize,
                          settings->crop_fraction ? settings->crop_fraction : 1,
                          settings->interpolation};
}

static ImageSize scaled_size(const ResizePolicy *fit, ImageSize picture)
{
    ImageSize frame = {(int64_t)((double)fit->sample.dims[0] / fit->crop_fraction),
                       (int64_t)((double)fit->sample.dims[1] / fit->crop_fraction)};
    if (fit->resize == RESIZE_STRETCH)
        return frame;
    bool wider = picture.width * frame.height >= picture.height * frame.width;
    if (wider == (fit->resize == RESIZE_CROP))
        return (ImageSize){frame.height, larger(frame.height * picture.width / picture.height, 1)};
    return (ImageSize){larger(frame.width * picture.height / picture.width, 1), frame.width};
}

/* One side of a picture: the part that is used, and where it goes. */
typedef struct FramingSide {
    double start;
    double length;
    Range output;
} FramingSide;

static FramingSide centre(int64_t original, int64_t scaled, int64_t wanted)
{
    if (scaled <= wanted)
        return (FramingSide){0, (double)original, {(wanted - scaled) / 2, scaled}};
    /* Halves go to the even neighbour, as in Python. */
    int64_t first = llrint((double)(scaled - wanted) / 2);
    return (FramingSide){(double)(first * original) / (double)scaled,
                         (double)(wanted * original) / (double)scaled,
                         {0, wanted}};
}

Framing fit_framing(const ResizePolicy *fit, ImageSize picture, const RandomCrop *crop)
{
    if (crop)
        return resized_crop_framing(*crop, picture, fit->sample, fit->interpolation);
    ImageSize scaled = scaled_size(fit, picture);
    FramingSide down = centre(picture.height, scaled.height, fit->sample.dims[0]);
    FramingSide across = centre(picture.width, scaled.width, fit->sample.dims[1]);
    return (Framing){.top = down.start,
                     .left = across.start,
                     .height = down.length,
                     .width = across.length,
                     .rows = down.output,
                     .columns = across.output,
                     .interpolation = fit->interpolation};
}

bool fit_file(void *sample, const ResizePolicy *fit, const char *path, const RandomCrop *crop,
              Workspace *workspace, Error *err)
{
    Bytes file;
    ImageSize picture;
    if (!workspace_read(&file, &picture, workspace, path, err))
        return false;
    Framing framing = fit_framing(fit, picture, crop);
    return image_render(sample, fit->sample, workspace->images, file, &framing, err);
}
