/* Images, and one view of the three convolution calls. */
#pragma once

#include "kernels/backend.h"

typedef struct Image {
    float *data; /* a kernel that takes bf16 goes by image_offset */
    int64_t samples;
    int64_t height;
    int64_t width;
    int64_t channels;
} Image;

/* Each of x, w and y is that tensor or its gradient, whichever the call has. */
typedef struct Convolution {
    Image x;
    float *w;
    Image y;
    Window window;
    int64_t groups;
    int32_t dilation[2];
} Convolution;

static inline Image image_of(const Tensor *tensor)
{
    const int64_t *dims = tensor->shape.dims;
    return (Image){tensor->data, dims[0], dims[1], dims[2], dims[3]};
}

static inline int64_t image_floats(const Image *image)
{
    return image->samples * image->height * image->width * image->channels;
}

static inline int64_t image_offset(const Image *image, int64_t sample, int64_t row, int64_t column)
{
    return ((sample * image->height + row) * image->width + column) * image->channels;
}

static inline float *image_pixel(const Image *image, int64_t sample, int64_t row, int64_t column)
{
    return image->data + image_offset(image, sample, row, column);
}

static inline Convolution convolution_of(const Call *call)
{
    const ConvParameters *parameters = call->parameters;
    bool forward = call->kernel == KERNEL_CONV;
    bool is_wgrad = call->kernel == KERNEL_CONV_WEIGHT_GRADIENT;
    return (Convolution){
        .x = image_of(forward    ? &call->in[0]
                      : is_wgrad ? &call->in[1]
                                 : &call->out[0]),
        .w = is_wgrad ? call->out[0].data : call->in[1].data,
        .y = image_of(forward ? &call->out[0] : &call->in[0]),
        .window = parameters->window,
        .groups = parameters->groups,
        .dilation = {conv_dilation(parameters, 0), conv_dilation(parameters, 1)},
    };
}
