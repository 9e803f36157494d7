/* Files that are costly to make, kept under names that say what they are made from. */
#pragma once

#include "base/arena.h"
#include "data/host_shared.h"

#include <stdio.h>

typedef struct CacheBuild {
    const char *folder, *path;
    bool (*is_current)(void *subject);
    /* Writes and flushes the contents. `file` is empty, and is at `partial` until it is whole. */
    bool (*write)(FILE *file, const char *partial, void *subject, Error *err);
    void *subject;
} CacheBuild;

/* Builds the file unless it is current: under a lock, so that a second job waits for the first and
 * finds the work done, and by a rename, so that jobs that map the old file keep it. */
bool cache_refresh(const CacheBuild *job, Arena *arena, Error *err);

enum { SPARE_FILES = 3 };

/* A file that is named by its key, and is checked against a checksum each time. */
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
