/* A cache's file, in the host's byte order: a header, an entry for each image, and their pixels. */
#pragma once

#include "data/sources/image_cache.h"

/* Raise it when the layout or the pixels of a decoded image change. */
enum { CACHE_VERSION = 1 };

typedef struct CacheHeader {
    uint64_t key; /* of the recipe, and of the files' names, sizes and times */
    uint64_t entries_hash;
    int64_t file_bytes;
} CacheHeader;

/* For a damaged image the sizes are 0, and the offset is that of the error's message. */
typedef struct CacheEntry {
    int64_t offset;
    ImageSize picture;
    ImageSize kept;
} CacheEntry;

/* Decodes on all cores into an empty file. The header is written last. */
bool image_cache_write(int descriptor, const CacheRecipe *recipe, uint64_t key, Error *err);
