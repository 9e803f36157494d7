#include "data/image/codec.h"

#include "base/magic.h"

#include <ctype.h>

typedef struct CodecSignature {
    const char *name;
    size_t offset;
    Bytes magic;
} CodecSignature;

/* Text may start with "BM" too, but has no zeros where a BMP file's size is followed by them. */
static bool is_bmp(Bytes start)
{
    return bytes_start_with(start, "BM") && bytes_hold_at(start, 6, MAGIC("\0\0\0\0"));
}

const char *image_format_name(Bytes start)
{
    const CodecSignature signatures[] = {
        {"JPEG", 0, MAGIC("\xff\xd8\xff")}, {"PNG", 0, MAGIC("\x89PNG")},
        {"DICOM", 128, MAGIC("DICM")}, /* before TIFF, whose header its preamble may be */
        {"WebP", 8, MAGIC("WEBP")},         {"GIF", 0, MAGIC("GIF8")},
        {"AVIF", 4, MAGIC("ftypavi")},      {"HEIC", 4, MAGIC("ftyphe")},
        {"HEIC", 4, MAGIC("ftypmif1")},     {"TIFF", 0, MAGIC("II*\0")},
        {"TIFF", 0, MAGIC("MM\0*")},        {"JPEG 2000", 4, MAGIC("jP  ")},
        {"JPEG XL", 4, MAGIC("JXL ")},      {"JPEG XL", 0, MAGIC("\xff\x0a")},
    };
    for (int i = 0; i < COUNT_OF(signatures); i++)
        if (bytes_hold_at(start, signatures[i].offset, signatures[i].magic))
            return signatures[i].name;
    return is_bmp(start) ? "BMP" : NULL;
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
    const char *format = image_format_name(file);
    if (format)
        return refuse(err, "the file is in %s format; convert it to JPEG or PNG", format);
    if (is_markup(file))
        return refuse(err, "the file is HTML or XML, perhaps the error page of a failed download; "
                           "download it again or remove it");
    return refuse(err, "the file is neither JPEG nor PNG; convert or remove it");
}

bool codec_choose(const Codec **codec, Bytes file, Error *err)
{
    if (bytes_start_with(file, "\xff\xd8"))
        *codec = &codec_jpeg;
    else if (bytes_start_with(file, "\x89PNG"))
        *codec = &codec_png;
    else
        return refuse_other(file, err);
    return true;
}
