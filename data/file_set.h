/* Files by their identity, which is the same however a path to them is spelt or linked. */
#pragma once

#include "base/arena.h"

#include <sys/stat.h>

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
