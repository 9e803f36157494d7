/* Files that are costly to make, kept under names that say what they are made from. */
#pragma once

#include "base/arena.h"
#include "data/host_shared.h"

#include <stdio.h>
#include <time.h>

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
    const char *folder;    /* NULL for the user's */
    uint64_t key;          /* of all that decides the contents */
    const char *extension; /* one of those in cache_list.c */
    /* Writes the contents, and may use `spares`, empty files that then vanish. It need not
     * report a failure of any file, and may stop at one. */
    bool (*make)(FILE *file, FILE *const spares[SPARE_FILES], void *subject, Error *err);
    void *subject;
} CachedFile;

/* Gives the path of the file, having made it if it was missing or damaged. */
bool cache_obtain(const char **path, const CachedFile *cached, const HostShared *host_shared,
                  Arena *arena, Error *err);

/* Where caches go without data.cache; NULL if the user has no home. */
const char *cache_user_folder(Arena *arena);

/* A cache, with its checksum, its lock and any unfinished copy. */
typedef struct ListedCache {
    const char *name;
    const char *contents; /* "decoded images" */
    int64_t bytes;
    time_t made;
} ListedCache;

typedef struct CacheList {
    ListedCache *items; /* oldest first */
    int count;
} CacheList;

bool cache_list(CacheList *entries, Arena *arena, const char *folder, Error *err);
/* Leaves one that is being built. A run that has it mapped goes on. */
bool cache_remove(bool *is_removed, const char *folder, const ListedCache *entry, Error *err);
