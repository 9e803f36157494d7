/* From the paths of a source of text to its files. */
#pragma once

#include "data/dataset.h"
#include "data/file_set.h"

typedef struct ListedFile {
    const char *path;
    int64_t size;
    FileId id;
    FileId root; /* of the source's path that led to it, which is `id` if it is named outright */
} ListedFile;

/* The first of some paths, and their number. */
typedef struct PathCount {
    const char *first;
    int count;
} PathCount;

void path_count_add(PathCount *paths, const char *path);
/* "a.txt", or "a.txt and 2 more" */
const char *path_count_text(Arena *arena, PathCount paths);

typedef struct Listing {
    ListedFile *files;
    int count;
    PathCount hidden;
    PathCount left_out; /* because they belong to another split */
} Listing;

/* The files that a source's paths name. A folder gives its entries in bytewise order, at any depth,
 * without the hidden ones and those that `others` names. */
bool listing_make(Listing *listing, const SplitFiles *source, const SplitFiles *others,
                  Arena *arena, Error *err);

/* As plain text. */
TextFiles listing_files(const Listing *listing, Arena *arena);
