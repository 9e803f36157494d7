#include "data/data_files.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

FileVersion file_version(const struct stat *status)
{
    if (!S_ISREG(status->st_mode))
        return (FileVersion){0};
    /* Unsigned, since a file may claim any date. */
    uint64_t modified = (uint64_t)status->st_mtim.tv_sec * NANOSECONDS + status->st_mtim.tv_nsec;
    return (FileVersion){status->st_size, (int64_t)modified, status->st_mode};
}

/* Zeroes `status` where the path leads to nothing. */
static bool look_up(struct stat *status, const char *path, Error *err)
{
    if (stat(path, status) == 0)
        return true;
    *status = (struct stat){0};
    return !errno_is_transient(errno) || fail(err, "cannot read it: %s", strerror(errno));
}

bool errno_is_transient(int cause)
{
    return cause != ENOENT && cause != EACCES && cause != ELOOP && cause != ENOTDIR &&
           cause != ENAMETOOLONG;
}

bool file_version_read(FileVersion *version, const char *path, Error *err)
{
    struct stat status;
    if (!look_up(&status, path, err))
        return false;
    *version = file_version(&status);
    return true;
}

bool file_version_compare(FileVersion before, FileVersion now, Error *err)
{
    if (now.size == before.size && now.modified == before.modified)
        return true;
    if (!now.mode)
        return refuse(err,
                      DATA_CHANGED "it was removed, moved or put out of reach" DATA_CHANGED_REMEDY);
    if (now.size != before.size)
        return refuse(
            err, DATA_CHANGED "it had %" PRId64 " bytes and now has %" PRId64 DATA_CHANGED_REMEDY,
            before.size, now.size);
    return refuse(err, DATA_CHANGED "it has another modification time" DATA_CHANGED_REMEDY);
}

bool data_file_check(const DataFile *file, Error *err)
{
    struct stat status;
    if (!look_up(&status, file->path, err))
        return fail_within(err, "%s", file->path);
    if (file->cache_inode && status.st_ino != file->cache_inode)
        return true;
    return file_version_compare(file->version, file_version(&status), err) ||
           fail_within(err, "%s", file->path);
}

static const DataFile *add(DataFiles *files, const char *path, bool is_cache)
{
    struct stat status;
    look_up(&status, path, &(Error){0});
    DataFile *file = ARENA_NEW(files->arena, DataFile, 1);
    *file = (DataFile){arena_format(files->arena, "%s", path), file_version(&status),
                       is_cache ? status.st_ino : 0};
    ARENA_APPEND(files->arena, files->items, files->count, file);
    return file;
}

const DataFile *data_files_add(DataFiles *files, const char *path)
{
    return add(files, path, false);
}

const DataFile *data_files_add_cache(DataFiles *files, const char *path)
{
    return add(files, path, true);
}

bool data_files_check(const DataFiles *files, Error *err)
{
    for (int i = 0; i < files->count; i++)
        if (!data_file_check(files->items[i], err))
            return false;
    return true;
}

static int compare_ids(const void *first, const void *second)
{
    const FileId *a = first;
    const FileId *b = second;
    if (a->device != b->device)
        return a->device < b->device ? -1 : 1;
    return (a->inode > b->inode) - (a->inode < b->inode);
}

void file_set_add(FileSet *set, FileId id)
{
    ARENA_APPEND(set->arena, set->ids, set->count, id);
    set->is_sorted = false;
}

bool file_set_has(FileSet *set, FileId id)
{
    if (set->count == 0)
        return false;
    if (!set->is_sorted)
        qsort(set->ids, set->count, sizeof id, compare_ids);
    set->is_sorted = true;
    return bsearch(&id, set->ids, set->count, sizeof id, compare_ids) != NULL;
}
