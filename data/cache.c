#include "data/cache.h"

#include "base/os/extensions.h"
#include "data/mapping.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REMEDY "set data.cache to a folder that can be written and has room"

static bool refuse_writing(const char *path, Error *err)
{
    return refuse(err, "cannot write %s: %s; " REMEDY, path, strerror(errno));
}

static bool build(const CacheBuild *job, const char *partial, Error *err)
{
    unlink(partial); /* of a job that was killed */
    FILE *file = fopen(partial, "wbxe");
    if (!file)
        return refuse_writing(partial, err);
    bool built = job->write(file, partial, job->subject, err);
    if (built && fsync(fileno(file)) != 0)
        built = refuse_writing(partial, err);
    fclose(file);
    if (built && rename(partial, job->path) != 0)
        built = refuse_writing(job->path, err);
    if (!built)
        unlink(partial);
    return built;
}

bool cache_refresh(const CacheBuild *job, Arena *arena, Error *err)
{
    if (job->is_current(job->subject))
        return true;
    if (!folder_make(job->folder, err))
        return fail_remedy(err, REMEDY);
    const char *lock_path = arena_format(arena, "%s.lock", job->path);
    int lock = open(lock_path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (lock < 0)
        return refuse_writing(lock_path, err);
    bool is_ready = file_lock(lock, true) || refuse_writing(lock_path, err);
    if (is_ready && !job->is_current(job->subject))
        is_ready = build(job, arena_format(arena, "%s.partial", job->path), err);
    close(lock);
    return is_ready;
}

/* A CachedFile, with the file beside it that holds its checksum. */
typedef struct SummedFile {
    const CachedFile *cached;
    Arena *arena;
    const char *folder, *path, *checksum;
} SummedFile;

static bool matches_checksum(void *subject)
{
    const SummedFile *summed = subject;
    ScopedFile stated = {0};
    if (!file_map(&stated, summed->checksum, &(Error){0}))
        return false;
    uint64_t found = summed->cached->key;
    return stated.size == sizeof found && mapping_hash_file(&found, summed->path, &(Error){0}) &&
           memcmp(stated.bytes, &found, sizeof found) == 0;
}

/* Each has its own name, which Windows may keep taken until the file is closed. */
static bool open_spares(FILE *spares[SPARE_FILES], const SummedFile *summed, Error *err)
{
    for (int i = 0; i < SPARE_FILES; i++) {
        const char *path = arena_format(summed->arena, "%s.spare%d", summed->path, i);
        spares[i] = fopen(path, "w+be");
        if (!spares[i])
            return refuse_writing(path, err);
        unlink(path);
    }
    return true;
}

static bool write_with_checksum(FILE *file, const char *partial, void *subject, Error *err)
{
    const SummedFile *summed = subject;
    const CachedFile *cached = summed->cached;
    FILE *spares[SPARE_FILES] = {0};
    bool made =
        open_spares(spares, summed, err) && cached->make(file, spares, cached->subject, err);
    bool is_broken = ferror(file) || (made && fflush(file) != 0);
    for (int i = 0; i < SPARE_FILES && spares[i]; i++)
        is_broken |= ferror(spares[i]) != 0;
    if (is_broken)
        made = refuse_writing(partial, err);
    for (int i = 0; i < SPARE_FILES && spares[i]; i++)
        fclose(spares[i]);
    uint64_t checksum = cached->key;
    if (!made || !mapping_hash_file(&checksum, partial, err))
        return false;
    return file_replace(summed->checksum, (Bytes){&checksum, sizeof checksum}, err);
}

static bool refresh_summed(void *subject, Error *err)
{
    SummedFile *summed = subject;
    CacheBuild job = {summed->folder, summed->path, matches_checksum, write_with_checksum, summed};
    return cache_refresh(&job, summed->arena, err);
}

/* The XDG specification has a relative path ignored. */
const char *cache_user_folder(Arena *arena)
{
    const char *caches = getenv("XDG_CACHE_HOME");
    if (!caches || !path_root_length(caches))
        caches = usual_cache_folder(arena);
    return caches ? arena_format(arena, "%s/lockstep", caches) : NULL;
}

bool cache_obtain(const char **path, const CachedFile *cached, const HostShared *host_shared,
                  Arena *arena, Error *err)
{
    const char *folder = cached->folder ? cached->folder : cache_user_folder(arena);
    if (!folder)
        return refuse(err, "without HOME there is no folder for the cache; " REMEDY);
    *path = arena_format(arena, "%s/%016" PRIx64 ".%s", folder, cached->key, cached->extension);
    SummedFile summed = {cached, arena, folder, *path, arena_format(arena, "%s.sum", *path)};
    /* There is nothing to share, but the other processes must wait. */
    return host_shared_compute(&(uint64_t){0}, sizeof(uint64_t), host_shared, refresh_summed,
                               &summed, err);
}
