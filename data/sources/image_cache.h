/* `data.cache`: the decoded images of a split, in one memory-mapped file. */
#pragma once

#include "data/sources/image_list.h"
#include "data/sources/resize.h"

/* What is kept of each image. With a `crop_area` of 0 that is the sample itself. Otherwise it is
 * the whole picture, shrunk as far as both that area and the plain view allow. */
typedef struct CacheRecipe {
    const ImageList *images;
    ResizePolicy policy;
    double crop_area;
} CacheRecipe;

/* Zeroed until it is opened. Its owner unmaps the file. */
typedef struct ImageCache {
    CacheRecipe recipe;
    const DataFile *source;
    MappedFile file;
} ImageCache;

/* Builds the file in `folder` unless it is whole, and made of the same files by the same recipe. */
bool image_cache_open(ImageCache *cache, const char *folder, CacheRecipe recipe,
                      const DataRequest *request, Error *err);

/* Fails for a damaged image, as decoding it did. The caller names the image in errors. */
bool image_cache_check(const ImageCache *cache, int64_t index, Error *err);
bool image_cache_load(void *sample, const ImageCache *cache, int64_t index, const RandomCrop *crop,
                      Workspace *workspace, Error *err);
