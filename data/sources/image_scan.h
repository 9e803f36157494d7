/* Walking a folder of images, and finding out what each of its files is. */
#pragma once

#include "data/data_files.h"
#include "data/image/image.h"

/* By the suffix, in any case. */
ImageKind image_kind_by_name(const char *name);

/* A file that is named as a JPEG or PNG is taken at its word, and is damaged if it is neither. Any
 * other is opened, and its first bytes decide. `name` starts from `folder`, a descriptor. Fails
 * only for a fault of the moment. */
bool image_kind_of(ImageKind *kind, int folder, const char *name, Error *err);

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

/* Follows symbolic links, except to a folder that it is already within. Skips hidden names.
 * The scan is to be released even if this fails. */
bool folder_scan(FolderScan *found, const char *root, Error *err);
void folder_scan_release(FolderScan *found);
