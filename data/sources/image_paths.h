/* Finding the file that a table's cell names. */
#pragma once

#include "base/containers/string_map.h"
#include "base/os/files.h"
#include "data/data_files.h"

/* Remembers the folders that it has listed. A zeroed one is ready. */
typedef struct ImageFinder {
    Arena arena;
    StringMap folders;
    StringMap
        stems; /* the paths of images without their suffixes, each with its place in `matches` */
    struct StemMatch {
        const char *suffix, *other_suffix;
    } * matches;
    int64_t match_count;
} ImageFinder;

typedef struct FoundImage {
    PathText path;
    struct stat status;
} FoundImage;

/* `name` is absolute or starts from `folder`. It may have backslashes for slashes, and may lack its
 * suffix where exactly one image fits. */
bool image_find(FoundImage *found, ImageFinder *finder, const char *folder, const char *name,
                Error *err);

void image_finder_release(ImageFinder *finder);
