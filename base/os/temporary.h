/* A private folder for files that do not outlast a command. */
#pragma once

#include "base/arena.h"
#include "base/error.h"

/* Under $TMPDIR, or else /tmp. */
bool temporary_folder_new(const char **path, Arena *arena, Error *err);

/* With all that it holds. `path` may be NULL, or a folder within one. */
void temporary_folder_remove(const char *path);
