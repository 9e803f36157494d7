/* Walking a folder of images, and finding out what each of its files is. */
#pragma once

#include "data/data_files.h"

typedef enum ImageKind {
    IMAGE_NONE,
    IMAGE_JPEG,
    IMAGE_PNG,
    IMAGE_FOREIGN, /* a picture in a format that cannot be decoded */
} ImageKind;

/* By the suffix, in any case. */
ImageKind image_kind_by_name(const char *name);

typedef struct FoundFile {
    int64_t name; /* an offset into the text */
    FileVersion version;
    FileId id;
    ImageKind kind;
    bool is_folder; /* directly below the root; its name ends with a slash */
} FoundFile;

typedef struct FolderScan {
    char *text; /* from malloc: names relative to the root, each ending with a zero */
    size_t text_bytes;
    FoundFile *files; /* from malloc; in no order */
    int64_t count;
    int64_t hidden; /* files and folders, which are not among those */
} FolderScan;

/* Follows symbolic links, except to a folder that it is already within. Skips hidden names and
 * __MACOSX. The scan is to be released even if this fails. */
bool folder_scan(FolderScan *found, const char *root, Error *err);
void folder_scan_release(FolderScan *found);
