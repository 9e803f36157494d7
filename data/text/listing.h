/* From the paths of a source of text to its files. */
#pragma once

#include "data/data_files.h"
#include "data/dataset.h"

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
    PathCount foreign;  /* of another format */
    PathCount left_out; /* because they belong to another split */
} Listing;

typedef bool FileFilter(const char *path);

/* The files that a source's paths name. A folder gives its entries in bytewise order, at any depth,
 * without the hidden ones, those that `others` names, and any that `admits` (optional) does not. */
bool listing_make(Listing *listing, const SplitFiles *source, const SplitFiles *others,
                  FileFilter *admits, Arena *arena, Error *err);

/* Whether it has wildcards, and is no file's own name. */
bool path_is_pattern(const char *path);

/* As plain text. */
TextFiles listing_files(const Listing *listing, Arena *arena);

/* The files of each split, whose paths may overlap. A folder is read without what another split
 * names within it. A training folder also loses the links to, and the copies of, the files of
 * validation and test. Only a path that two splits both name is in both. A split that has no paths,
 * or that the request does not open, gets no files. */
bool split_files_list(TextFiles files[SPLIT_COUNT], const DataSettings *settings,
                      const DataRequest *request, Arena *arena, Error *err);
