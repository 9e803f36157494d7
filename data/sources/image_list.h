/* Image files as they were when they were listed: those below a folder, or those of a table. */
#pragma once

#include "base/notes.h"
#include "data/data_files.h"
#include "data/host_shared.h"
#include "data/workspace.h"

#include <limits.h>

enum { MOST_EXCLUDED = 2, MOST_SUFFIXES = 4 };

typedef struct ImageEntry {
    int64_t name; /* an offset into the text */
    FileVersion version;
} ImageEntry;

/* Files of one sort, and the first of them by name, as an offset into the text. */
typedef struct FileCount {
    int64_t count;
    int64_t example;
} FileCount;

typedef struct ImageCounts {
    int64_t images;
    int64_t folders;
    bool has_png, has_dicom;
    FileCount foreign;                   /* in a format that cannot be decoded; among the images */
    FileCount disguised;                 /* the same, but not named as images; not among them */
    FileCount others[MOST_SUFFIXES + 1]; /* no images: by suffix, and then all the rest */
    int64_t hidden;
    /* For each folder to exclude. One that has every image is not excluded. */
    int64_t excluded[MOST_EXCLUDED];
    bool has_all[MOST_EXCLUDED];
} ImageCounts;

/* Image files that lie one after another in a file of our cache. */
typedef struct ImagePack {
    MappedFile file;
    const DataFile *source;
    uint64_t key;          /* of the contents */
    const int64_t *starts; /* of each image; its entry has its size */
} ImagePack;

/* A folder's names are relative to the root, and sorted bytewise: by their first part, then by the
 * rest. A table's list has no root: its names are whole paths, or with a pack its rows. */
typedef struct ImageList {
    const char *root;
    /* Optional. Folders whose files are left out, wherever and however the root leads to them. */
    const char *excluded[MOST_EXCLUDED];
    bool only_jpeg_and_png; /* other formats are foreign, as they were to an earlier run */
    const ImagePack *pack;

    int64_t count;
    int64_t folder_count; /* directly below the root */
    const ImageCounts *counts;
    const char *text;
    const ImageEntry *entries; /* the folders', then the images' */
    void *owned;
} ImageList;

/* Fills a list that has its root. The list is to be released even if this fails. */
bool image_list_scan(ImageList *list, const HostShared *host_shared, Error *err);
void image_list_release(ImageList *list);

const char *image_list_name(const ImageList *list, int64_t index);
FileVersion image_list_version(const ImageList *list, int64_t index);

/* Ends with a slash, so that it starts the names of the images within. */
const char *image_list_folder(const ImageList *list, int64_t index);

PathText image_list_path(const ImageList *list, int64_t index);

/* Lends the image's file until the workspace reads another. The caller names it in errors. */
bool image_list_read(Bytes *file, const ImageList *list, int64_t index, Workspace *workspace,
                     Error *err);

/* Of the images' names, in their order. */
uint64_t image_list_hash(const ImageList *list);

/* Refuses images in formats that cannot be decoded, naming the first. */
bool image_list_check_formats(const ImageList *list, bool disguised_too, Error *err);

/* Refuses a list with DICOM files where they cannot be read, which no data.on_error lets pass. */
bool image_list_check_module(const ImageList *list, Error *err);

/* Counts the files that are not in the list: "3 .txt files, 1 hidden". NULL if there are none. */
const char *image_list_ignored_text(Arena *arena, const ImageList *list);

/* Follows an attempt to read the image. `seen` is its version after that, or NULL if it failed. */
bool image_list_check_unchanged(const ImageList *list, int64_t index, const FileVersion *seen,
                                Error *err);
