/* DICOM. The module parses and decompresses, and the pixels are interpreted here. No message quotes
 * text from a file, which might be a patient's. */
#include "data/image/dicom/dicom.h"

#include "base/os/platform.h"
#include "base/os/process.h"
#include "base/words.h"
#include "data/image/codec.h"
#include "data/image/dicom/grey.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

#define MODULE_FILE "lockstep-dicom" MODULE_SUFFIX
#define INSTALL_REMEDY                                                                           \
    "install the package lockstep-dicom, or build Lockstep where libdcmtk-dev is installed and " \
    "keep " MODULE_FILE " beside it"
#define CONVERT_REMEDY "; convert it to PNG"

static const DicomModule *module; /* NULL if it cannot be loaded */
static Error load_error;

static bool load(Error *err)
{
    ScratchArena arena = {0};
    const char *path;
    if (!process_neighbour(&path, &arena, MODULE_FILE, err))
        return false;
    void *library = dlopen(path, RTLD_NOW);
    if (!library)
        return fail(
            err,
            "DICOM files need a module: %s; " LINUX_ONLY_REMEDY("DICOM module", INSTALL_REMEDY),
            dlerror());
    const DicomModule *found = dlsym(library, "lockstep_dicom_module");
    if (!found || found->version != DICOM_MODULE_VERSION)
        return fail(err, "%s belongs to another version of Lockstep; build it again", path);
    if (!found->start())
        return fail(err, "DCMTK cannot find its dictionary, dicom.dic; correct DCMDICTPATH");
    module = found;
    return true;
}

static void load_once(void)
{
    load(&load_error);
}

bool dicom_require(Error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_once);
    if (!module)
        *err = load_error;
    return module != NULL;
}

void dicom_describe(Facts *facts)
{
    Error err;
    if (dicom_require(&err))
        facts_add_library(facts, "DICOM module", module->library, module);
    else
        facts_add_lack(facts, "DICOM module", err.message);
}

static bool check_colours(const DicomImage *image, Error *err)
{
    if (image->samples == 1 && words_include("MONOCHROME1 MONOCHROME2", image->photometric))
        return true;
    if (strcmp(image->photometric, "PALETTE COLOR") == 0)
        return refuse(err, "the DICOM file has a palette, which is not read" CONVERT_REMEDY);
    bool is_bytes = image->samples == 3 && image->bits_allocated == 8 && image->bits_stored == 8;
    return (is_bytes && words_include("RGB YBR_FULL YBR_FULL_422", image->photometric)) ||
           refuse(err,
                  "the DICOM file is neither grey, nor RGB or YBR_FULL of 8 bits" CONVERT_REMEDY);
}

static bool check_image(const DicomImage *image, Error *err)
{
    if (!image->rows || !image->columns)
        return refuse(err, "the DICOM file holds no image, but perhaps a report or a plan; move it "
                           "out of the data");
    if (image->frames > 1)
        return refuse(err,
                      "the DICOM file has %d frames, and a sample is one picture; save each frame "
                      "as a file, as `dcmj2pnm --all-frames --write-png` does",
                      image->frames);
    if ((image->bits_allocated != 8 && image->bits_allocated != 16) ||
        image->bits_stored > image->bits_allocated || image->high_bit + 1 != image->bits_stored)
        return refuse(err,
                      "the DICOM file stores %d of %d bits, up to bit %d, and only the low bits of "
                      "8 or 16 are read" CONVERT_REMEDY,
                      image->bits_stored, image->bits_allocated, image->high_bit);
    return check_colours(image, err);
}

static void close_file(DicomFile **file)
{
    if (*file)
        module->close(*file);
}

#define ScopedDicom __attribute__((cleanup(close_file))) DicomFile *

static bool open_file(DicomFile **opened, DicomImage *image, Bytes file, bool decodes, Error *err)
{
    if (!dicom_require(err))
        return false;
    DicomFailure failure;
    bool is_sound = module->open(opened, image, file.data, file.size, decodes, &failure);
    if (image->unreadable_syntax)
        return refuse(err,
                      "the DICOM file is in %s, which DCMTK cannot decode; decompress it, as "
                      "`gdcmconv --raw` does",
                      image->unreadable_syntax);
    if (!is_sound && failure.is_memory)
        return fail_memory(err, "no memory to decode a DICOM file; lower data.workers");
    if (!is_sound)
        return refuse(err, "damaged DICOM: %s; " FILE_REMEDY, failure.cause);
    return check_image(image, err);
}

static bool read_header(ImageHeader *header, Bytes file, Error *err)
{
    ScopedDicom opened = NULL;
    DicomImage image;
    if (!open_file(&opened, &image, file, false, err))
        return false;
    *header = (ImageHeader){{image.rows, image.columns}, .is_wide = image.samples == 1};
    return true;
}

static uint8_t nearest_byte(double value)
{
    double raised = value + 0.5;
    return raised < 0 ? 0 : raised > UINT8_MAX ? UINT8_MAX : (uint8_t)raised;
}

/* In place, with the full-range coefficients of ITU-R 601. */
static void ybr_to_rgb(uint8_t pixel[3])
{
    double luma = pixel[0];
    double blue = 1.772 * (pixel[1] - 128);
    double red = 1.402 * (pixel[2] - 128);
    pixel[0] = nearest_byte(luma + red);
    pixel[1] = nearest_byte(luma - (0.114 / 0.587) * blue - (0.299 / 0.587) * red);
    pixel[2] = nearest_byte(luma + blue);
}

/* Two pixels are stored as Y, Y, Cb, Cr. */
static bool is_subsampled(const DicomImage *image)
{
    return strcmp(image->photometric, "YBR_FULL_422") == 0;
}

static void copy_colours(const Raster *raster, const DicomImage *image, PixelRect window)
{
    bool in_pairs = is_subsampled(image);
    bool is_ybr = strcmp(image->photometric, "RGB") != 0;
    int64_t plane = (int64_t)image->rows * image->columns;
    for (int64_t y = 0; y < window.rows.count; y++) {
        int64_t at = (window.rows.first + y) * image->columns + window.columns.first;
        uint8_t *pixel = raster_row(raster, y);
        for (int64_t x = 0; x < window.columns.count; x++, at++, pixel += 3) {
            for (int c = 0; c < 3; c++) {
                int64_t place = image->is_planar ? c * plane + at : 3 * at + c;
                pixel[c] = image->pixels[in_pairs ? at / 2 * 4 + (c ? c + 1 : at % 2) : place];
            }
            if (is_ybr)
                ybr_to_rgb(pixel);
        }
    }
}

static bool decode(Raster *raster, ImageScratch *scratch, Bytes file, const DecodeRequest *request,
                   Error *err)
{
    ScopedDicom opened = NULL;
    DicomImage image;
    if (!open_file(&opened, &image, file, true, err))
        return false;
    int64_t pixels = (int64_t)image.rows * image.columns;
    int64_t samples = is_subsampled(&image) ? 2 * round_up(pixels, 2) : pixels * image.samples;
    if ((int64_t)image.pixel_bytes < samples * image.bits_allocated / 8)
        return refuse(err, "damaged DICOM: it has too few pixels; " FILE_REMEDY);
    PixelRect window = request->window;
    if (image.samples == 1)
        return dicom_grey(raster, scratch, &image, window, err);
    ImageSize size = {window.rows.count, window.columns.count};
    if (!raster_reserve(raster, scratch, size, (PixelFormat){.channels = 3}, err))
        return false;
    copy_colours(raster, &image, window);
    return true;
}

const Codec codec_dicom = {
    .max_reduction = 1, .fills_range = true, .read_header = read_header, .decode = decode};
