#include "data/image/codec.h"

#include "base/magic.h"

#include <ctype.h>
#include <inttypes.h>

typedef struct Signature {
    const char *name;
    ImageKind kind;
    size_t offset;
    const char *magic;
    size_t length;
} Signature;

#define AT(offset, literal) offset, literal, sizeof(literal) - 1

static const Signature signatures[] = {
    {"JPEG", IMAGE_JPEG, AT(0, "\xff\xd8\xff")},   {"PNG", IMAGE_PNG, AT(0, "\x89PNG")},
    {"DICOM", IMAGE_DICOM, AT(128, "DICM")}, /* before TIFF, whose header its preamble may be */
    {"TIFF", IMAGE_TIFF, AT(0, "II*\0")},          {"TIFF", IMAGE_TIFF, AT(0, "MM\0*")},
    {"BigTIFF", IMAGE_TIFF, AT(0, "II+\0\x08\0")}, {"BigTIFF", IMAGE_TIFF, AT(0, "MM\0+\0\x08")},
    {"WebP", IMAGE_WEBP, AT(8, "WEBP")},           {"GIF", IMAGE_FOREIGN, AT(0, "GIF8")},
    {"AVIF", IMAGE_FOREIGN, AT(4, "ftypavi")},     {"HEIC", IMAGE_FOREIGN, AT(4, "ftyphe")},
    {"HEIC", IMAGE_FOREIGN, AT(4, "ftypmif1")},    {"JPEG 2000", IMAGE_FOREIGN, AT(4, "jP  ")},
    {"JPEG XL", IMAGE_FOREIGN, AT(4, "JXL ")},     {"JPEG XL", IMAGE_FOREIGN, AT(0, "\xff\x0a")},
};

static const Codec *const codecs[] = {
    [IMAGE_JPEG] = &codec_jpeg, [IMAGE_PNG] = &codec_png,     [IMAGE_TIFF] = &codec_tiff,
    [IMAGE_WEBP] = &codec_webp, [IMAGE_DICOM] = &codec_dicom, [IMAGE_FOREIGN] = NULL};

/* Text may start with "BM" too, but has no zeros where a BMP file's size is followed by them. */
static bool is_bmp(Bytes start)
{
    return bytes_start_with(start, "BM") && bytes_hold_at(start, 6, MAGIC("\0\0\0\0"));
}

static Signature find_signature(Bytes start)
{
    for (const Signature *known = signatures; known < signatures + COUNT_OF(signatures); known++)
        if (bytes_hold_at(start, known->offset, (Bytes){known->magic, known->length}))
            return *known;
    return is_bmp(start) ? (Signature){"BMP", .kind = IMAGE_FOREIGN} : (Signature){0};
}

ImageKind image_kind_by_content(Bytes start)
{
    return find_signature(start).kind;
}

static bool is_markup(Bytes file)
{
    const uint8_t *bytes = file.data;
    size_t at = 0;
    while (at < file.size && isspace(bytes[at]))
        at++;
    return bytes_hold_at(file, at, MAGIC("<"));
}

static bool refuse_other(Bytes file, Error *err)
{
    if (file.size == 0)
        return refuse(err, "the file is empty; " FILE_REMEDY);
    const char *format = find_signature(file).name;
    if (format)
        return refuse(err, "the file is in %s format; convert it to JPEG or PNG", format);
    if (is_markup(file))
        return refuse(err, "the file is HTML or XML, perhaps the error page of a failed download; "
                           "download it again or remove it");
    /* Its first attribute would be of group 8. */
    if (bytes_hold_at(file, 0, MAGIC("\x08\0")) || bytes_hold_at(file, 0, MAGIC("\0\x08")))
        return refuse(err, "the file may be DICOM without a header; add one, as `dcmconv +F` does");
    return refuse(err, "the file is not " IMAGE_FORMATS "; convert or remove it");
}

bool codec_choose(const Codec **codec, Bytes file, Error *err)
{
    /* libjpeg passes over stray bytes after the first marker. */
    *codec = bytes_start_with(file, "\xff\xd8") ? &codec_jpeg : codecs[image_kind_by_content(file)];
    return *codec || refuse_other(file, err);
}

bool image_check_size(ImageSize size, Error *err)
{
    return shape_elements(SHAPE(TYPE_U8, size.height, size.width)) <= MAX_IMAGE_PIXELS ||
           refuse(err,
                  "the image is %" PRId64 " wide and %" PRId64 " high, past the limit of %d "
                  "pixels; shrink it or cut it into tiles",
                  size.width, size.height, MAX_IMAGE_PIXELS);
}
