/* Beside each file lies its checksum, which is written last. */
#include "data/text/cache.h"

#include "base/os/extensions.h"
#include "data/text/mapping.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REMEDY "set data.cache to a folder that can be written and has room"

typedef struct CacheSite {
    const CachedFile *cached;
    const char *folder, *path, *checksum, *partial, *spare, *lock;
} CacheSite;

static bool is_sound(const CacheSite *site)
{
    MappedFile stated;
    if (!file_map(&stated, site->checksum, &(Error){0}))
        return false;
    uint64_t found = site->cached->key;
    bool sound = stated.size == sizeof found &&
                 mapping_hash_file(&found, site->path, &(Error){0}) &&
                 memcmp(stated.bytes, &found, sizeof found) == 0;
    file_unmap(&stated);
    return sound;
}

static bool refuse_writing(const char *path, Error *err)
{
    return refuse(err, "cannot write %s: %s; " REMEDY, path, strerror(errno));
}

static bool write_partial(const CacheSite *site, FILE *const spares[SPARE_FILES], Error *err)
{
    FILE *file = fopen(site->partial, "wbe");
    if (!file)
        return refuse_writing(site->partial, err);
    bool made = site->cached->make(file, spares, site->cached->subject, err);
    bool is_broken = ferror(file);
    for (int i = 0; i < SPARE_FILES; i++)
        is_broken |= ferror(spares[i]) != 0;
    if (is_broken || (made && (fflush(file) != 0 || fsync(fileno(file)) != 0)))
        made = refuse_writing(site->partial, err);
    fclose(file);
    return made;
}

static bool publish(const CacheSite *site, Error *err)
{
    uint64_t checksum = site->cached->key;
    if (rename(site->partial, site->path) != 0)
        return refuse_writing(site->path, err);
    return mapping_hash_file(&checksum, site->path, err) &&
           file_replace(site->checksum, (Bytes){&checksum, sizeof checksum}, err);
}

static bool open_spares(FILE *spares[SPARE_FILES], const CacheSite *site, Error *err)
{
    for (int i = 0; i < SPARE_FILES; i++) {
        spares[i] = fopen(site->spare, "w+be");
        if (!spares[i])
            return refuse_writing(site->spare, err);
        unlink(site->spare);
    }
    return true;
}

static bool build(const CacheSite *site, Error *err)
{
    FILE *spares[SPARE_FILES] = {0};
    bool built =
        open_spares(spares, site, err) && write_partial(site, spares, err) && publish(site, err);
    for (int i = 0; i < SPARE_FILES && spares[i]; i++)
        fclose(spares[i]);
    if (!built)
        unlink(site->partial);
    return built;
}

/* A second job waits for the first, and then finds the work done. */
static bool refresh(uint64_t *key, void *subject, Error *err)
{
    const CacheSite *site = subject;
    *key = site->cached->key;
    if (is_sound(site))
        return true;
    if (!folder_make(site->folder, err)) {
        error_append(err, REMEDY);
        return false;
    }
    int lock = open(site->lock, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (lock < 0)
        return refuse_writing(site->lock, err);
    bool sound = (file_lock(lock, true) || refuse_writing(site->lock, err)) &&
                 (is_sound(site) || build(site, err));
    close(lock);
    return sound;
}

/* The XDG specification has a relative path ignored. */
static const char *user_folder(Arena *arena)
{
    const char *caches = getenv("XDG_CACHE_HOME");
    if (caches && *caches == '/')
        return arena_format(arena, "%s/lockstep", caches);
    const char *home = getenv("HOME");
    return home && *home ? arena_format(arena, "%s/.cache/lockstep", home) : NULL;
}

bool cache_obtain(const char **path, const CachedFile *cached, const HostShared *host_shared,
                  Arena *arena, Error *err)
{
    const char *folder = cached->folder ? cached->folder : user_folder(arena);
    if (!folder)
        return refuse(err, "without HOME there is no folder to keep the tokens in; " REMEDY);
    *path = arena_format(arena, "%s/%016" PRIx64 ".%s", folder, cached->key, cached->extension);
    CacheSite site = {.cached = cached,
                      .folder = folder,
                      .path = *path,
                      .checksum = arena_format(arena, "%s.sum", *path),
                      .partial = arena_format(arena, "%s.partial", *path),
                      .spare = arena_format(arena, "%s.spare", *path),
                      .lock = arena_format(arena, "%s.lock", *path)};
    return host_shared_obtain_hash(&(uint64_t){0}, host_shared, refresh, &site, err);
}
