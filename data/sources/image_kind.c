#include "data/sources/image_kind.h"

#include "base/os/files.h"
#include "data/data_files.h"
#include "data/image/image.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

static const struct {
    const char *extension;
    ImageKind kind;
} kinds[] = {
    {"jpg", IMAGE_JPEG},     {"jpeg", IMAGE_JPEG},    {"png", IMAGE_PNG},
    {"jpe", IMAGE_JPEG},     {"jfif", IMAGE_JPEG},    {"webp", IMAGE_FOREIGN},
    {"bmp", IMAGE_FOREIGN},  {"gif", IMAGE_FOREIGN},  {"tif", IMAGE_FOREIGN},
    {"tiff", IMAGE_FOREIGN}, {"heic", IMAGE_FOREIGN}, {"heif", IMAGE_FOREIGN},
    {"avif", IMAGE_FOREIGN}, {"jxl", IMAGE_FOREIGN},  {"jp2", IMAGE_FOREIGN},
    {"ppm", IMAGE_FOREIGN},  {"pgm", IMAGE_FOREIGN},  {"pbm", IMAGE_FOREIGN},
    {"pnm", IMAGE_FOREIGN},  {"tga", IMAGE_FOREIGN},  {"exr", IMAGE_FOREIGN},
    {"dcm", IMAGE_FOREIGN},  {"dng", IMAGE_FOREIGN},  {"cr2", IMAGE_FOREIGN},
    {"nef", IMAGE_FOREIGN},  {"arw", IMAGE_FOREIGN},
};

ImageKind image_kind_by_name(const char *name)
{
    const char *dot = strrchr(name, '.');
    for (int i = 0; dot && i < COUNT_OF(kinds); i++)
        if (strcasecmp(dot + 1, kinds[i].extension) == 0)
            return kinds[i].kind;
    return IMAGE_NONE;
}

/* An editor's copy of an image would be a second sample, and might land in the other split. */
static bool is_backup(int folder, const char *name)
{
    static const char *const endings[] = {"~", ".bak", ".orig", "_original"};
    for (int i = 0; i < COUNT_OF(endings); i++) {
        int stem = (int)strlen(name) - (int)strlen(endings[i]);
        if (stem < 1 || strcasecmp(name + stem, endings[i]) != 0)
            continue;
        char original[PATH_MAX];
        snprintf(original, sizeof original, "%.*s", stem, name);
        return faccessat(folder, original, F_OK, 0) == 0;
    }
    return false;
}

static ImageKind kind_by_content(Bytes start)
{
    const char *format = image_format_name(start);
    if (!format)
        return IMAGE_NONE;
    if (strcmp(format, "JPEG") == 0)
        return IMAGE_JPEG;
    return strcmp(format, "PNG") == 0 ? IMAGE_PNG : IMAGE_FOREIGN;
}

bool image_kind_of(ImageKind *kind, int folder, const char *name, Error *err)
{
    *kind = image_kind_by_name(name);
    if (*kind == IMAGE_JPEG || *kind == IMAGE_PNG || is_backup(folder, name))
        return true;
    int descriptor = openat(folder, name, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return !errno_is_transient(errno) || fail(err, "cannot read it: %s", strerror(errno));
    uint8_t start[IMAGE_SIGNATURE_BYTES];
    ssize_t got = file_read(descriptor, start, sizeof start);
    int cause = errno;
    close(descriptor);
    if (got < 0)
        return fail(err, "cannot read it: %s", strerror(cause));
    ImageKind found = kind_by_content((Bytes){start, got});
    if (found != IMAGE_NONE)
        *kind = found;
    return true;
}
