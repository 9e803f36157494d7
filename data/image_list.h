/* The names of the images below a folder, found without opening or measuring any of them. */
#pragma once

#include "data/commons.h"

#include <limits.h>

typedef enum ImageKind {
    IMAGE_NONE,
    IMAGE_JPEG,
    IMAGE_PNG,
    IMAGE_FOREIGN, /* a picture in a format that cannot be decoded */
} ImageKind;

/* By the extension, in any case. */
ImageKind image_kind(const char *name);

/* Names are relative to the root, and sorted bytewise: by their first part, then by the rest. */
typedef struct ImageList {
    const char *root;
    int64_t count;
    int64_t folder_count; /* directly below the root */
    const char *text;
    const int64_t *offsets; /* into the text: the folders', then the images' */
    void *owned;
} ImageList;

/* Follows symbolic links, except to a folder that it is already within. Skips hidden names and
 * __MACOSX. The list is to be released even if this fails. */
bool image_list_scan(ImageList *list, const char *root, const Commons *commons, Error *err);
void image_list_release(ImageList *list);

const char *image_list_name(const ImageList *list, int64_t index);

/* Ends with a slash, so that it starts the names of the images within. */
const char *image_list_folder(const ImageList *list, int64_t index);

typedef struct PathText {
    char text[PATH_MAX];
} PathText;

PathText image_list_path(const ImageList *list, int64_t index);

/* Of the images' names, in their order. */
uint64_t image_list_hash(const ImageList *list);

/* Refuses a list with foreign images, naming the first. */
bool image_list_check_formats(const ImageList *list, Error *err);
