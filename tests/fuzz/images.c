/* Image files, each to a resized crop. The first part picks the crop and the pixels' format. */
#include "data/image/dicom/dicom.h"
#include "data/image/image.h"
#include "tests/fuzz/fuzz.h"

#include <tiffio.h>
#include <webp/encode.h>

enum { WAYS = 4, SIDE = 20, OUTPUT_SIDE = 7, MOST_PIXELS = 1 << 20 };

static bool render(Bytes file, int way, ImageWorkspace *workspace, Arena *arena, Error *err)
{
    ImageSize size;
    if (!image_measure(&size, workspace, file, err))
        return false;
    /* Larger ones only take longer. */
    if (size.height * size.width > MOST_PIXELS)
        return true;
    double margin = way / 8.0;
    ResizeGeometry crop = {margin * (double)size.height,
                           margin * (double)size.width,
                           (1 - 2 * margin) * (double)size.height,
                           (1 - 2 * margin) * (double)size.width,
                           {0, OUTPUT_SIDE},
                           {0, OUTPUT_SIDE},
                           INTERPOLATION_BICUBIC};
    Shape shape = SHAPE(way % 2 ? TYPE_U8 : TYPE_U16, OUTPUT_SIDE, OUTPUT_SIDE, way / 2 ? 1 : 3);
    return image_inspect(&(bool){false}, &(int32_t){0}, workspace, file, err) &&
           image_render(arena_allocate(arena, shape_bytes(shape)), shape, workspace, file,
                        way ? FULL_BIT_DEPTH : 12, &crop, err);
}

static bool run_image(const Bytes parts[], Arena *arena, Error *err)
{
    ImageWorkspace workspace = {0};
    bool rendered = render(parts[1], way_of(parts[0], WAYS), &workspace, arena, err);
    image_workspace_release(&workspace);
    return rendered;
}

static uint8_t pattern[SIDE * SIDE * 8];

static void draw_pattern(void)
{
    for (int i = 0; i < COUNT_OF(pattern); i++)
        pattern[i] = i % 13;
}

typedef struct TiffKind {
    int photometric, samples, bits, compression, planar;
    bool is_tiled;
} TiffKind;

static Bytes tiff_of(Arena *arena, TiffKind kind)
{
    enum { TILE = 16, STRIP = 8 };
    static uint16_t palette[256];
    const char *path = scratch_path(arena, "seed.tif");
    TIFF *tiff = TIFFOpen(path, "w");
    const uint32_t tags[][2] = {
        {TIFFTAG_IMAGEWIDTH, SIDE},
        {TIFFTAG_IMAGELENGTH, SIDE},
        {TIFFTAG_BITSPERSAMPLE, kind.bits},
        {TIFFTAG_SAMPLESPERPIXEL, kind.samples},
        {TIFFTAG_PHOTOMETRIC, kind.photometric},
        {TIFFTAG_COMPRESSION, kind.compression},
        {TIFFTAG_PLANARCONFIG, kind.planar},
        {TIFFTAG_ORIENTATION, kind.samples + 3},
        {kind.is_tiled ? TIFFTAG_TILELENGTH : TIFFTAG_ROWSPERSTRIP, kind.is_tiled ? TILE : STRIP},
    };
    for (int i = 0; i < COUNT_OF(tags); i++)
        TIFFSetField(tiff, tags[i][0], tags[i][1]);
    if (kind.photometric == PHOTOMETRIC_PALETTE)
        TIFFSetField(tiff, TIFFTAG_COLORMAP, palette, palette, palette);
    if (kind.samples == 2)
        TIFFSetField(tiff, TIFFTAG_EXTRASAMPLES, 1, &(uint16_t){EXTRASAMPLE_ASSOCALPHA});
    if (kind.is_tiled) {
        TIFFSetField(tiff, TIFFTAG_TILEWIDTH, TILE);
        for (uint32_t i = 0; i < TIFFNumberOfTiles(tiff); i++)
            TIFFWriteEncodedTile(tiff, i, pattern, TIFFTileSize(tiff));
    } else {
        for (uint32_t i = 0; i < TIFFNumberOfStrips(tiff); i++)
            TIFFWriteEncodedStrip(tiff, i, pattern, TIFFStripSize(tiff));
    }
    TIFFClose(tiff);
    return file_contents(arena, path);
}

static void prepare_tiff(Arena *arena)
{
    static const TiffKind kinds[] = {
        {PHOTOMETRIC_MINISBLACK, 1, 16, COMPRESSION_LZW, PLANARCONFIG_CONTIG, true},
        {PHOTOMETRIC_RGB, 3, 8, COMPRESSION_ADOBE_DEFLATE, PLANARCONFIG_SEPARATE, false},
        {PHOTOMETRIC_PALETTE, 1, 4, COMPRESSION_NONE, PLANARCONFIG_CONTIG, false},
        {PHOTOMETRIC_MINISWHITE, 2, 12, COMPRESSION_PACKBITS, PLANARCONFIG_CONTIG, false},
        {PHOTOMETRIC_SEPARATED, 4, 8, COMPRESSION_LZW, PLANARCONFIG_CONTIG, false},
    };
    draw_pattern();
    /* All are written first, since reading one claims libtiff's handlers. */
    Bytes files[COUNT_OF(kinds)];
    for (int i = 0; i < COUNT_OF(kinds); i++)
        files[i] = tiff_of(arena, kinds[i]);
    for (int i = 0; i < COUNT_OF(kinds); i++)
        SOW({&"0123"[i % WAYS], 1}, files[i]);
}

static void prepare_webp(Arena *arena)
{
    draw_pattern();
    uint8_t *lossy, *lossless;
    size_t size = WebPEncodeRGBA(pattern, SIDE, SIDE, 4 * SIDE, 50, &lossy);
    SOW(LITERAL("1"), {lossy, size});
    Bytes with_exif = bytes_joined(
        arena, (Bytes){lossy, size},
        LITERAL("EXIF\x1a\0\0\0II*\0\x08\0\0\0\1\0\x12\1\3\0\1\0\0\0\6\0\0\0\0\0\0\0"));
    SOW(LITERAL("0"), with_exif);
    size = WebPEncodeLosslessRGB(pattern, SIDE, SIDE, 3 * SIDE, &lossless);
    SOW(LITERAL("2"), {lossless, size});
    WebPFree(lossy);
    WebPFree(lossless);
}

/* Attributes of group 0028, with explicit types: a number below 256, and text of an even length. */
#define WORD(element, value) "\x28\0" element "US\2\0" value "\0"
#define TEXT(element, type, length, text) "\x28\0" element type length "\0" text
#define LAYOUT(samples, length, photometric, allocated, stored, high, sign) \
    WORD("\2\0", samples)                                                   \
    TEXT("\4\0", "CS", length, photometric)                                 \
    WORD("\x10\0", "\2")                                                    \
    WORD("\x11\0", "\4")                                                    \
    WORD("\0\1", allocated) WORD("\1\1", stored) WORD("\2\1", high) WORD("\3\1", sign)
#define PIXELS                       \
    "\xe0\x7f\x10\0OW\0\0\x10\0\0\0" \
    "abcdefghijklmnop"

static void sow_dicom(Arena *arena, const char *way, Bytes attributes)
{
    Bytes preamble = {arena_allocate(arena, 128), 128};
    Bytes meta = LITERAL("DICM\2\0\0\0UL\4\0\x1c\0\0\0\2\0\x10\0UI\x14\0"
                         "1.2.840.10008.1.2.1\0");
    SOW(bytes_of(way), bytes_joined(arena, bytes_joined(arena, preamble, meta), attributes));
}

static void prepare_dicom(Arena *arena)
{
    Error err;
    require(dicom_require(&err), &err);
    sow_dicom(arena, "0",
              LITERAL(LAYOUT("\1", "\x0c", "MONOCHROME1 ", "\x10", "\x0c", "\x0b", "\1")
                          TEXT("\x50\x10", "DS", "\2", "40") TEXT("\x51\x10", "DS", "\4", "4e3 ")
                              TEXT("\x52\x10", "DS", "\2", "-9") TEXT("\x53\x10", "DS", "\2", ".5")
                                  TEXT("\x56\x10", "CS", "\x08", "SIGMOID ") PIXELS));
    sow_dicom(
        arena, "1",
        LITERAL(LAYOUT(
            "\1", "\x0c", "MONOCHROME2 ", "\x08", "\x08", "\7",
            "\0") "\x28\0\x10\x30SQ\0\0\x22\0\0\0\xfe\xff\0\xe0\x1a\0\0\0" TEXT("\2\x30", "US",
                                                                                "\6",
                                                                                "\2\0a\0\x08\0")
                    TEXT("\6\x30", "US", "\4", "\1\0\x80\0") PIXELS));
    sow_dicom(arena, "2",
              LITERAL(LAYOUT("\3", "\x0c", "YBR_FULL_422", "\x08", "\x08", "\7", "\0") PIXELS));
}

const Target tiff_target = {"tiff", prepare_tiff, run_image};
const Target webp_target = {"webp", prepare_webp, run_image};
const Target dicom_target = {"dicom", prepare_dicom, run_image};
