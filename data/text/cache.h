/* Files that are costly to make, kept under names that say what they are made from. */
#pragma once

#include "base/arena.h"
#include "data/host_shared.h"

#include <stdio.h>

enum { SPARE_FILES = 3 };

typedef struct CachedFile {
    const char *folder; /* NULL for the user's */
    uint64_t key;       /* of all that decides the contents */
    const char *extension;
    /* Writes the contents, and may use `spares`, empty files that then vanish. It need not
     * report a failure of any file, and may stop at one. */
    bool (*make)(FILE *file, FILE *const spares[SPARE_FILES], void *subject, Error *err);
    void *subject;
} CachedFile;

/* Gives the path of the file, having made it if it was missing or damaged. */
bool cache_obtain(const char **path, const CachedFile *cached, const HostShared *host_shared,
                  Arena *arena, Error *err);
