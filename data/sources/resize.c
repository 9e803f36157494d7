#include "data/sources/resize.h"

#include <math.h>

bool shape_is_picture(Shape sample)
{
    return sample.rank == 3 && sample.type != TYPE_F32 &&
           (sample.dims[2] == 1 || sample.dims[2] == 3);
}

ResizePolicy resize_policy_of(const DataSettings *settings, Shape sample)
{
    return (ResizePolicy){
        sample, settings->resize, settings->crop_fraction ? settings->crop_fraction : 1,
        settings->interpolation, settings->bit_depth ? (int)settings->bit_depth : FULL_BIT_DEPTH};
}

static ImageSize scaled_size(const ResizePolicy *policy, ImageSize picture)
{
    ImageSize box = {(int64_t)((double)policy->sample.dims[0] / policy->crop_fraction),
                     (int64_t)((double)policy->sample.dims[1] / policy->crop_fraction)};
    if (policy->resize == RESIZE_STRETCH)
        return box;
    bool wider = picture.width * box.height >= picture.height * box.width;
    if (wider == (policy->resize != RESIZE_PAD))
        return (ImageSize){box.height, larger(box.height * picture.width / picture.height, 1)};
    return (ImageSize){larger(box.width * picture.height / picture.width, 1), box.width};
}

/* One side of a picture: the part that is used, and where it goes. */
typedef struct ResizeSide {
    double start;
    double length;
    Range output;
} ResizeSide;

static ResizeSide centre(Resize resize, int64_t original, int64_t scaled, int64_t wanted)
{
    if (scaled <= wanted)
        return (ResizeSide){0, (double)original, {(wanted - scaled) / 2, scaled}};
    /* In torchvision halves go to the even neighbour, as Python rounds. */
    int64_t spare = scaled - wanted;
    int64_t first = resize == RESIZE_CROP_FLOOR ? spare / 2 : llrint((double)spare / 2);
    return (ResizeSide){(double)(first * original) / (double)scaled,
                        (double)(wanted * original) / (double)scaled,
                        {0, wanted}};
}

ResizeGeometry resize_geometry(const ResizePolicy *policy, ImageSize picture,
                               const RandomCrop *crop)
{
    if (crop)
        return resized_crop_geometry(*crop, picture, policy->sample, policy->interpolation);
    ImageSize scaled = scaled_size(policy, picture);
    ResizeSide down = centre(policy->resize, picture.height, scaled.height, policy->sample.dims[0]);
    ResizeSide across = centre(policy->resize, picture.width, scaled.width, policy->sample.dims[1]);
    return (ResizeGeometry){.top = down.start,
                            .left = across.start,
                            .height = down.length,
                            .width = across.length,
                            .rows = down.output,
                            .columns = across.output,
                            .interpolation = policy->interpolation};
}

bool resize_image(void *sample, const ResizePolicy *policy, Bytes file, const RandomCrop *crop,
                  Workspace *workspace, Error *err)
{
    ImageSize picture;
    if (!image_measure(&picture, &workspace->images, file, err))
        return false;
    ResizeGeometry geometry = resize_geometry(policy, picture, crop);
    return image_render(sample, policy->sample, &workspace->images, file, policy->bit_depth,
                        &geometry, err);
}
