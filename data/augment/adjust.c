/* Adjustments of colour. Their arithmetic is integer, or single operations on floats in a fixed
 * order, so the compiler's vector code gives the bytes of its plain code. */
#include "data/augment/operations.h"
#include "data/image/raster.h"
#include "data/sources/resize.h"

#include <math.h>
#include <stdlib.h>

/* `channels` and `wide` are constants wherever a loop is compiled. */
typedef struct Pixels {
    void *data;
    int64_t height;
    int64_t width;
    int channels;
    bool wide;
} Pixels;

enum { RGB = 3, LEVELS = 256 };

SPECIALISED int64_t pixel_count(Pixels image)
{
    return image.height * image.width;
}

SPECIALISED int32_t white(Pixels image)
{
    return image.wide ? UINT16_MAX : UINT8_MAX;
}

SPECIALISED int32_t lower(int32_t a, int32_t b)
{
    return a < b ? a : b;
}

SPECIALISED int32_t higher(int32_t a, int32_t b)
{
    return a > b ? a : b;
}

SPECIALISED int32_t get(Pixels image, int64_t index)
{
    return sample_load(image.data, index, image.wide);
}

SPECIALISED void set(Pixels image, int64_t index, int32_t value)
{
    sample_store(image.data, index, value, image.wide);
}

/* torchvision rounds down. */
SPECIALISED void set_clamped(Pixels image, int64_t index, float value)
{
    set(image, index, lower(higher((int32_t)value, 0), white(image)));
}

SPECIALISED int32_t grey_at(Pixels image, int64_t pixel)
{
    if (image.channels == 1)
        return get(image, pixel);
    float red = (float)get(image, RGB * pixel);
    float green = (float)get(image, RGB * pixel + 1);
    float blue = (float)get(image, RGB * pixel + 2);
    return (int32_t)(0.2989F * red + 0.587F * green + 0.114F * blue);
}

SPECIALISED float mean_grey(Pixels image)
{
    int64_t sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t i = 0; i < pixel_count(image); i++)
        sum += grey_at(image, i);
    return (float)((double)sum / (double)pixel_count(image));
}

/* Multiplies each sample's distance from a level. */
SPECIALISED void stretch(Pixels image, float level, float factor)
{
    float offset = (1 - factor) * level;
#pragma omp simd
    for (int64_t i = 0; i < pixel_count(image) * image.channels; i++)
        set_clamped(image, i, (float)get(image, i) * factor + offset);
}

SPECIALISED void saturate(Pixels image, float factor)
{
#pragma omp simd
    for (int64_t i = 0; i < pixel_count(image); i++) {
        float offset = (1 - factor) * (float)grey_at(image, i);
        set_clamped(image, RGB * i, (float)get(image, RGB * i) * factor + offset);
        set_clamped(image, RGB * i + 1, (float)get(image, RGB * i + 1) * factor + offset);
        set_clamped(image, RGB * i + 2, (float)get(image, RGB * i + 2) * factor + offset);
    }
}

SPECIALISED int32_t sum_across(Pixels image, int64_t index)
{
    return get(image, index - image.channels) + get(image, index) +
           get(image, index + image.channels);
}

/* Multiplies the distance from a 3x3 blur whose centre weighs 5 in 13. The border stays. */
SPECIALISED void sharpen(Pixels image, void *copy, float factor)
{
    Pixels source = image;
    source.data = copy;
    int64_t stride = image.width * image.channels;
    for (int64_t row = stride; row < (image.height - 1) * stride; row += stride) {
#pragma omp simd
        for (int64_t i = row + image.channels; i < row + stride - image.channels; i++) {
            int32_t own = get(source, i);
            int32_t sum = sum_across(source, i - stride) + sum_across(source, i) +
                          sum_across(source, i + stride) + 4 * own;
            int32_t blurred = (int32_t)((float)sum * (1.0F / 13) + 0.5F);
            set_clamped(image, i, (float)own + (float)(blurred - own) * (1 - factor));
        }
    }
}

/* How far a channel is below the brightest: not at all within a sixth of a turn of its own hue, and
 * by the whole chroma beyond a third. */
SPECIALISED int32_t hue_shortfall(int32_t from_own_hue, int32_t chroma)
{
    int32_t one_way = abs(from_own_hue);
    int32_t distance = lower(one_way, abs(6 * chroma - one_way));
    return lower(higher(distance - chroma, 0), chroma);
}

/* HSV's hue, in units of which a turn has 6 times the chroma, which needs no division. */
SPECIALISED void turn_hue(Pixels image, float turns)
{
    float sixths = 6 * (turns < 0 ? turns + 1 : turns);
#pragma omp simd
    for (int64_t i = 0; i < pixel_count(image); i++) {
        int32_t red = get(image, RGB * i);
        int32_t green = get(image, RGB * i + 1);
        int32_t blue = get(image, RGB * i + 2);
        int32_t top = higher(red, higher(green, blue));
        int32_t chroma = top - lower(red, lower(green, blue));
        int32_t hue = top == green ? 2 * chroma + blue - red : 4 * chroma + red - green;
        hue = top == red ? green - blue : hue;
        hue += (int32_t)(sixths * (float)chroma + 0.5F);
        hue -= hue > 6 * chroma ? 6 * chroma : 0;
        set(image, RGB * i, top - hue_shortfall(hue, chroma));
        set(image, RGB * i + 1, top - hue_shortfall(hue - 2 * chroma, chroma));
        set(image, RGB * i + 2, top - hue_shortfall(hue - 4 * chroma, chroma));
    }
}

SPECIALISED void posterize(Pixels image, int bits)
{
    int32_t mask = ~(white(image) >> bits);
#pragma omp simd
    for (int64_t i = 0; i < pixel_count(image) * image.channels; i++)
        set(image, i, get(image, i) & mask);
}

SPECIALISED void solarize(Pixels image, double part)
{
    int32_t threshold = (int32_t)ceilf((float)(part * white(image)));
#pragma omp simd
    for (int64_t i = 0; i < pixel_count(image) * image.channels; i++)
        set(image, i, get(image, i) ^ (get(image, i) >= threshold ? white(image) : 0));
}

/* Takes a channel's darkest sample to black, and its brightest to white. */
SPECIALISED void autocontrast(Pixels image, int channel)
{
    int32_t darkest = white(image);
    int32_t brightest = 0;
#pragma omp simd reduction(min : darkest) reduction(max : brightest)
    for (int64_t i = 0; i < pixel_count(image); i++) {
        darkest = lower(darkest, get(image, i * image.channels + channel));
        brightest = higher(brightest, get(image, i * image.channels + channel));
    }
    if (darkest == brightest)
        return;
    float span = (float)(brightest - darkest) * (1 / (float)white(image));
#pragma omp simd
    for (int64_t i = 0; i < pixel_count(image); i++) {
        int64_t index = i * image.channels + channel;
        set_clamped(image, index, (float)(get(image, index) - darkest) / span);
    }
}

/* Pillow's rule, which leaves the highest level out of the count. */
static void equalizing_table(uint8_t table[LEVELS], const int64_t histogram[LEVELS], int64_t pixels)
{
    int highest = LEVELS - 1;
    while (!histogram[highest])
        highest--;
    int64_t step = (pixels - histogram[highest]) / (LEVELS - 1);
    int64_t below = step / 2;
    for (int level = 0; level < LEVELS; level++) {
        table[level] = (uint8_t)(step ? smaller(below / step, LEVELS - 1) : level);
        below += histogram[level];
    }
}

/* As in torchvision, 16 bits are cut to their top 8. */
SPECIALISED void equalize(Pixels image)
{
    int shift = image.wide ? 8 : 0;
    int64_t histograms[RGB][LEVELS] = {0};
    for (int64_t i = 0; i < pixel_count(image); i++)
#pragma GCC unroll 3
        for (int c = 0; c < image.channels; c++)
            histograms[c][get(image, i * image.channels + c) >> shift]++;
    for (int c = 0; c < image.channels; c++) {
        uint8_t table[LEVELS];
        equalizing_table(table, histograms[c], pixel_count(image));
        for (int64_t i = c; i < pixel_count(image) * image.channels; i += image.channels)
            set(image, i, table[get(image, i) >> shift] << shift);
    }
}

typedef struct AdjustmentCall {
    Adjustment adjustment;
    double amount;
    void *copy; /* of the image, for sharpness */
} AdjustmentCall;

SPECIALISED void adjust(Pixels image, AdjustmentCall call)
{
    float amount = (float)call.amount;
    switch (call.adjustment) {
    case ADJUST_BRIGHTNESS:
    case ADJUST_CONTRAST:
        stretch(image, call.adjustment == ADJUST_CONTRAST ? mean_grey(image) : 0, amount);
        break;
    case ADJUST_SATURATION:
        if (image.channels == RGB)
            saturate(image, amount);
        break;
    case ADJUST_SHARPNESS:
        sharpen(image, call.copy, amount);
        break;
    case ADJUST_HUE:
        if (image.channels == RGB)
            turn_hue(image, amount);
        break;
    case ADJUST_POSTERIZE:
        posterize(image, (int)lrint(call.amount));
        break;
    case ADJUST_SOLARIZE:
        solarize(image, call.amount);
        break;
    case ADJUST_AUTOCONTRAST:
        for (int channel = 0; channel < image.channels; channel++)
            autocontrast(image, channel);
        break;
    case ADJUST_EQUALIZE:
        equalize(image);
        break;
    }
}

SPECIALISED void adjust_any(Canvas image, AdjustmentCall call)
{
    if (image.pixel_bytes == 1)
        adjust((Pixels){image.bytes, image.height, image.width, 1, false}, call);
    else if (image.pixel_bytes == 2)
        adjust((Pixels){image.bytes, image.height, image.width, 1, true}, call);
    else if (image.pixel_bytes == RGB)
        adjust((Pixels){image.bytes, image.height, image.width, RGB, false}, call);
    else
        adjust((Pixels){image.bytes, image.height, image.width, RGB, true}, call);
}

#ifdef __x86_64__
/* The baseline has no byte shuffle to part the channels with. */
__attribute__((target("avx2"))) static void adjust_avx2(Canvas image, AdjustmentCall call)
{
    adjust_any(image, call);
}
#endif

bool canvas_adjust(Canvas image, Adjustment adjustment, double amount, Error *err)
{
    AdjustmentCall call = {adjustment, amount, NULL};
    if (adjustment == ADJUST_SHARPNESS && !(call.copy = canvas_copy(image, err)))
        return false;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2")) {
        adjust_avx2(image, call);
        return true;
    }
#endif
    adjust_any(image, call);
    return true;
}

bool adjustments_check_sample(const void *settings, Shape sample, Error *err)
{
    return shape_is_picture(sample) ||
           settings_refuse(err, settings, NULL,
                           "it changes the colours of uint8 or uint16 pixels of 1 or 3 channels, "
                           "and the samples are %s %s; save them so, or remove this entry",
                           shape_text(sample).text, type_name(sample.type));
}
