/* Files that are costly to make, kept under names that say what they are made from. */
#pragma once

#include "base/arena.h"
#include "data/commons.h"

#include <stdio.h>

typedef struct CachedFile {
    const char *folder; /* NULL for the user's */
    uint64_t key;       /* of all that decides the contents */
    const char *extension;
    /* Writes the contents, and may use `spare`, an empty file that then vanishes. It need not
     * report a failure of either file, and may stop at one. */
    bool (*make)(FILE *file, FILE *spare, void *subject, Error *err);
    void *subject;
} CachedFile;

/* Gives the path of the file, having made it if it was missing or damaged. */
bool cache_obtain(const char **path, const CachedFile *cached, const Commons *commons, Arena *arena,
                  Error *err);
