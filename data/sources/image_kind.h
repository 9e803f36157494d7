/* Which files are images. */
#pragma once

#include "base/os/files.h"

typedef enum ImageKind {
    IMAGE_NONE,
    IMAGE_JPEG,
    IMAGE_PNG,
    IMAGE_FOREIGN, /* a picture in a format that cannot be decoded */
} ImageKind;

/* By the suffix, in any case. */
ImageKind image_kind_by_name(const char *name);

/* A file that is named as a JPEG or PNG is taken at its word, and is damaged if it is neither. Any
 * other is opened, and its first bytes decide. Fails only for a fault of the moment. */
bool image_kind_of(ImageKind *kind, int folder, const char *name, Error *err);
