/* The files that a data set is read from, and whether they are still as it found them. */
#pragma once

#include "base/arena.h"
#include "base/error.h"

#include <sys/stat.h>

enum { NANOSECONDS = 1000000000 }; /* of a second */

/* What tells one state of a file from another without reading it, as for make and rsync. Zeroed
 * where there is no file. */
typedef struct FileVersion {
    int64_t size;
    int64_t modified; /* in nanoseconds since 1970 */
    mode_t mode;      /* is not compared: a chmod changes no data */
} FileVersion;

#define DATA_CHANGED "the data changed while it was in use: "
#define DATA_CHANGED_REMEDY \
    "; restore the file and resume, or start a new run once the data is final"

/* Whether a failure to reach a file is one of the moment, such as a failing disk. */
bool errno_is_transient(int cause);

FileVersion file_version(const struct stat *status);
bool file_version_read(FileVersion *version, const char *path, Error *err);

/* Refuses a file that has changed. The caller names it. */
bool file_version_compare(FileVersion before, FileVersion now, Error *err);

typedef struct DataFile {
    const char *path;
    FileVersion version;
    /* Set for a cache of ours. Others may remove or replace that, since its mapping outlasts
     * both. */
    ino_t cache_inode;
} DataFile;

/* Refuses a file that has changed, and names it. */
bool data_file_check(const DataFile *file, Error *err);

typedef struct DataFiles {
    Arena *arena;
    DataFile **items;
    int count;
} DataFiles;

/* Comes before the file is read, so that a change in between shows. A file that cannot be read is
 * for its source to report. */
const DataFile *data_files_add(DataFiles *files, const char *path);
const DataFile *data_files_add_cache(DataFiles *files, const char *path);

bool data_files_check(const DataFiles *files, Error *err);

/* The identity of a file, which is the same by any path or link. */
typedef struct FileId {
    dev_t device;
    ino_t inode;
} FileId;

static inline FileId file_id(const struct stat *status)
{
    return (FileId){status->st_dev, status->st_ino};
}

static inline bool file_id_equal(FileId a, FileId b)
{
    return a.device == b.device && a.inode == b.inode;
}

typedef struct FileSet {
    Arena *arena;
    FileId *ids;
    int64_t count;
    bool is_sorted;
} FileSet;

void file_set_add(FileSet *set, FileId id);
bool file_set_has(FileSet *set, FileId id);
