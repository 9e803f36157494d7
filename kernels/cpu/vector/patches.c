/* A convolution as a product of the filter and the matrix of patches, [pixels, taps], for few
 * input channels. That matrix is never made: its element lies in a padded copy of one image, at the
 * pixel's offset plus the tap's. */
#include "kernels/cpu/scratch.h"
#include "kernels/cpu/vector/methods.h"

#include <assert.h>

/* Output pixels in one product. */
enum { PIXELS = 96 };

typedef struct Patches {
    Convolution conv;
    int64_t pixels, taps;
    Image padded;
    int32_t *pixel_offsets, *tap_offsets;
    float *filter; /* [taps, K]: w or dw, transposed */
    int64_t scratch_bytes;
} Patches;

static Patches patches_of(const Call *call, void *memory)
{
    Convolution conv = convolution_of(call);
    Scratch scratch = {.base = memory};
    Patches patches = {
        .conv = conv,
        .pixels = conv.y.height * conv.y.width,
        .taps = conv.x.channels * conv.window.size[0] * conv.window.size[1],
        .padded = convolution_padded_sample(&conv),
    };
    patches.padded.data = SCRATCH_NEW(&scratch, float, image_floats(&patches.padded));
    patches.pixel_offsets = SCRATCH_NEW(&scratch, int32_t, patches.pixels);
    patches.tap_offsets = SCRATCH_NEW(&scratch, int32_t, patches.taps);
    patches.filter = SCRATCH_NEW(&scratch, float, patches.taps *conv.y.channels);
    patches.scratch_bytes = scratch.bytes;
    return patches;
}

static int64_t patches_scratch_bytes(const Call *call)
{
    return patches_of(call, NULL).scratch_bytes;
}

static int32_t offset_of(const Image *image, int64_t row, int64_t column)
{
    return (int32_t)((row * image->width + column) * image->channels);
}

static void prepare(const Patches *patches)
{
    const Image *padded = &patches->padded;
    assert(padded->data);
    const Window *window = &patches->conv.window;
    memset(padded->data, 0, image_floats(padded) * sizeof(float));
    int32_t *pixel = patches->pixel_offsets;
    for (int64_t p = 0; p < patches->conv.y.height; p++)
        for (int64_t q = 0; q < patches->conv.y.width; q++)
            *pixel++ = offset_of(padded, p * window->stride[0], q * window->stride[1]);
    int32_t *tap = patches->tap_offsets;
    for (int64_t r = 0; r < window->size[0]; r++)
        for (int32_t i = 0; i < window->size[1] * padded->channels; i++)
            *tap++ = offset_of(padded, r, 0) + i;
}

static void copy_sample(const Patches *patches, int64_t sample)
{
    const Image *x = &patches->conv.x;
    const int32_t *padding = patches->conv.window.padding;
    for (int64_t row = 0; row < x->height; row++)
        memcpy(image_pixel(&patches->padded, 0, row + padding[0], padding[1]),
               image_pixel(x, sample, row, 0), x->width * x->channels * sizeof(float));
}

static void run_patches(const Call *call, void *scratch)
{
    Patches patches = patches_of(call, scratch);
    const Image *y = &patches.conv.y;
    Matrix filter = {patches.filter, y->channels};
    prepare(&patches);
    matrix_transpose(filter, (Matrix){patches.conv.w, patches.taps}, y->channels, patches.taps);
    for (int64_t n = 0; n < y->samples; n++) {
        copy_sample(&patches, n);
        for (int64_t first = 0; first < patches.pixels; first += PIXELS)
            matrix_multiply(&(Product){
                .y = {image_pixel(y, n, 0, first), y->channels},
                .a = {patches.padded.data, .row_offsets = patches.pixel_offsets + first,
                      .depth_offsets = patches.tap_offsets},
                .b = filter,
                .rows = smaller(PIXELS, patches.pixels - first),
                .columns = y->channels,
                .depth = patches.taps,
            });
    }
}

static void run_patches_filter_gradient(const Call *call, void *scratch)
{
    Patches patches = patches_of(call, scratch);
    const Image *dy = &patches.conv.y;
    Matrix filter = {patches.filter, dy->channels};
    prepare(&patches);
    for (int64_t n = 0; n < dy->samples; n++) {
        copy_sample(&patches, n);
        for (int64_t first = 0; first < patches.pixels; first += PIXELS)
            matrix_multiply(&(Product){
                .y = filter,
                .a = {patches.padded.data, .row_offsets = patches.tap_offsets,
                      .depth_offsets = patches.pixel_offsets + first},
                .b = {image_pixel(dy, n, 0, first), dy->channels},
                .rows = patches.taps,
                .columns = dy->channels,
                .depth = smaller(PIXELS, patches.pixels - first),
                .add = n > 0 || first > 0,
            });
    }
    matrix_transpose((Matrix){patches.conv.w, patches.taps}, filter, patches.taps, dy->channels);
}

CPU_KERNEL(patches) = {
    .run = run_patches, .scratch_bytes = patches_scratch_bytes, .f32_only = true};
CPU_KERNEL(patches_filter_gradient) = {
    .run = run_patches_filter_gradient, .scratch_bytes = patches_scratch_bytes, .f32_only = true};
