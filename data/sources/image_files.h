/* What the sources of image files share, once they have listed them: the samples' type, the
 * fingerprint, the cache and loading. */
#pragma once

#include "data/sources/image_cache.h"
#include "data/sources/source.h"

/* It is the Samples' `state`, or the first member of that. */
typedef struct ImageFiles {
    ImageList images;
    ResizePolicy policy;
    ImageCache cache;
} ImageFiles;

/* For before the listing, which may take long. */
bool image_files_check_settings(const DataSettings *settings, Error *err);

/* Completes samples that have their list, count and labels, and a fingerprint of their names. They
 * get 16 bits if `is_wide`, or if some evenly spaced files show a need. */
bool image_files_open(Samples *samples, const OpenArgs *args, bool is_wide, Error *err);

/* Sets the samples' `keys`, which are equal for files with the same bytes. */
bool image_files_find_keys(Samples *samples, const OpenArgs *args, Error *err);

/* The members of a Source. */
bool image_files_load(void *sample, const Samples *samples, LoadArgs args, Error *err);
DataFile image_files_file_of(Arena *arena, const Samples *samples, int64_t index);
bool image_files_check_unchanged(const Samples *samples, LoadArgs args, bool loaded, Error *err);
void image_files_close(void *state);
