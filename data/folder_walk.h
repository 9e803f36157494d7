#pragma once

#include "base/error.h"
#include "data/data_files.h"

typedef struct FolderEntry {
    const struct FolderEntry *parent; /* NULL for the root */
    const char *path;
    const char *name;
    mode_t type;    /* S_IFREG, S_IFDIR, S_IFLNK and so on; 0 if only stat can tell */
    bool is_hidden; /* its name starts with a dot, or is a system's own, as __MACOSX is */
    FileId id;      /* for the visitor to set */
} FolderEntry;

/* The entry and its path last only for the call. To descend, the visitor calls folder_walk. */
typedef bool FolderVisitor(FolderEntry *entry, void *subject, Error *err);

/* Visits the entries of `folder->path` in bytewise order, until one fails. */
bool folder_walk(const FolderEntry *folder, FolderVisitor *visit, void *subject, Error *err);
