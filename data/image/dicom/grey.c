/* A stored value passes through the modality's rescaling or table, then the window or table of the
 * values of interest (VOI), and is inverted for MONOCHROME1. That is worked out once for each value
 * in the image's range. */
#include "data/image/dicom/grey.h"

#include "base/portable_math.h"
#include "base/words.h"
#include "data/image/codec.h"

#include <math.h>
#include <string.h>

/* The values from `low` to `low + width` go from black to white. */
typedef struct VoiWindow {
    double low, width;
    bool is_sigmoid;
} VoiWindow;

static bool check_lut(const DicomLut *lut, Error *err)
{
    bool is_sound = lut->bits >= 8 && lut->bits <= 16 && lut->stored_count >= (size_t)lut->count;
    return !lut->is_present || is_sound ||
           refuse(err,
                  "damaged DICOM: a look-up table is not as its descriptor says; " FILE_REMEDY);
}

static double look_up(const DicomLut *lut, double value)
{
    return lut->entries[(int32_t)fmin(fmax(value - lut->first, 0), lut->count - 1)];
}

static double modality_value(const DicomImage *image, int32_t stored)
{
    if (image->modality_lut.is_present)
        return look_up(&image->modality_lut, stored);
    bool rescales = isfinite(image->slope) && isfinite(image->intercept);
    return rescales ? stored * image->slope + image->intercept : stored;
}

static bool has_window(const DicomImage *image)
{
    return isfinite(image->window_centre) && isfinite(image->window_width);
}

static bool stated_window(VoiWindow *window, const DicomImage *image, Error *err)
{
    const char *function = image->voi_function[0] ? image->voi_function : "LINEAR";
    double width = image->window_width;
    bool is_linear = strcmp(function, "LINEAR") == 0;
    if (!words_include("LINEAR LINEAR_EXACT SIGMOID", function) || width <= 0 ||
        (is_linear && width < 1))
        return refuse(err, "damaged DICOM: its window has no width, or an unknown function; "
                           "correct or remove the file");
    *window = (VoiWindow){image->window_centre - width / 2, width - is_linear,
                          strcmp(function, "SIGMOID") == 0};
    return true;
}

/* What a viewer chooses: the range of the values that occur, or for 8 bits of all that could. */
static VoiWindow default_window(const DicomImage *image, Range stored)
{
    if (image->bits_stored <= 8) {
        stored.count = 1 << image->bits_stored;
        stored.first = image->is_signed ? -stored.count / 2 : 0;
    }
    double least = INFINITY, most = -INFINITY;
    for (int64_t i = 0; i < stored.count; i++) {
        double value = modality_value(image, (int32_t)(stored.first + i));
        least = value < least ? value : least;
        most = value > most ? value : most;
    }
    return (VoiWindow){.low = least, .width = most - least};
}

/* From 0 to 1. */
static double brightness(const DicomImage *image, VoiWindow window, double value)
{
    const DicomLut *lut = &image->voi_lut;
    if (lut->is_present)
        return fmin(look_up(lut, value) / ((1 << lut->bits) - 1), 1);
    double place = (value - window.low) / window.width;
    if (window.is_sigmoid)
        return 1 / (1 + portable_exp(-4 * (place - 0.5)));
    /* A width of 0 gives an infinity or, at the threshold itself, a NaN, which is black. */
    return place > 1 ? 1 : place > 0 ? place : 0;
}

/* Bits above the stored ones may hold anything. Flipping the sign bit makes a signed value an index
 * that keeps its order. */
typedef struct StoredBits {
    uint16_t mask, sign;
    bool wide;
} StoredBits;

SPECIALISED uint16_t index_at(const uint8_t *pixels, int64_t at, StoredBits bits, bool wide)
{
    return (sample_load(pixels, at, wide) & bits.mask) ^ bits.sign;
}

/* In signed 16 bits, of which every x86-64 can take the least of eight at once. */
SPECIALISED Range index_range(const DicomImage *image, StoredBits bits, bool wide)
{
    int16_t least = INT16_MAX, most = INT16_MIN;
    const uint8_t *pixels = image->pixels;
    int64_t count = (int64_t)image->rows * image->columns;
#pragma omp simd reduction(min : least) reduction(max : most)
    for (int64_t i = 0; i < count; i++) {
        int16_t index = (int16_t)(index_at(pixels, i, bits, wide) + INT16_MIN);
        least = (int16_t)(index < least ? index : least);
        most = (int16_t)(index > most ? index : most);
    }
    return (Range){least - INT16_MIN, most - least + 1};
}

SPECIALISED void map_pixels(Raster raster, const DicomImage *image, PixelRect part,
                            const uint16_t *greys, StoredBits bits, bool wide)
{
    const uint8_t *pixels = image->pixels;
    for (int64_t y = 0; y < part.rows.count; y++) {
        int64_t first = (part.rows.first + y) * image->columns + part.columns.first;
        uint16_t *row = (uint16_t *)raster_row(&raster, y);
        for (int64_t x = 0; x < part.columns.count; x++)
            row[x] = greys[index_at(pixels, first + x, bits, wide)];
    }
}

static bool fill_greys(uint16_t *greys, const DicomImage *image, StoredBits bits, Error *err)
{
    Range indices = bits.wide ? index_range(image, bits, true) : index_range(image, bits, false);
    Range stored = {indices.first - bits.sign, indices.count};
    VoiWindow window;
    if (image->voi_lut.is_present || !has_window(image))
        window = default_window(image, stored);
    else if (!stated_window(&window, image, err))
        return false;
    /* A file that is MONOCHROME1 also says INVERSE, and means one inversion. */
    bool inverts = strcmp(image->photometric, "MONOCHROME1") == 0 ||
                   strcmp(image->presentation_shape, "INVERSE") == 0;
    for (int64_t i = 0; i < stored.count; i++) {
        double value = modality_value(image, (int32_t)(stored.first + i));
        uint16_t grey = (uint16_t)(brightness(image, window, value) * UINT16_MAX + 0.5);
        greys[indices.first + i] = inverts ? UINT16_MAX - grey : grey;
    }
    return true;
}

bool dicom_grey(Raster *raster, ImageScratch *scratch, const DicomImage *image, PixelRect part,
                Error *err)
{
    if (!check_lut(&image->modality_lut, err) || !check_lut(&image->voi_lut, err))
        return false;
    int64_t levels = INT64_C(1) << image->bits_stored;
    StoredBits bits = {levels - 1, image->is_signed ? levels / 2 : 0, image->bits_allocated == 16};
    ImageSize size = {part.rows.count, part.columns.count};
    if (!scratch_reserve(scratch, (levels + size.height * size.width) * (int64_t)sizeof(uint16_t),
                         err))
        return false;
    uint16_t *greys = scratch->data;
    if (!fill_greys(greys, image, bits, err))
        return false;
    *raster = raster_dense(greys + levels, size, (PixelFormat){.channels = 1, .wide = true});
    if (bits.wide)
        map_pixels(*raster, image, part, greys, bits, true);
    else
        map_pixels(*raster, image, part, greys, bits, false);
    return true;
}
