#include "base/os/temporary.h"

#include "base/os/files.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

bool temporary_folder_new(const char **path, Arena *arena, Error *err)
{
    const char *parent = getenv("TMPDIR");
    if (!parent || !*parent)
        parent = P_tmpdir;
    *path = mkdtemp(arena_format(arena, "%s/lockstep-XXXXXX", parent));
    return *path || fail(err, "cannot make a folder in %s: %s; set TMPDIR to a place with room",
                         parent, strerror(errno));
}

void temporary_folder_remove(const char *path)
{
    struct stat status;
    if (!path || lstat(path, &status) != 0)
        return;
    ScratchArena arena = {0};
    FileNames files = {0};
    if (S_ISDIR(status.st_mode))
        folder_list(&files, &arena, path, &(Error){0});
    for (int i = 0; i < files.count; i++)
        temporary_folder_remove(folder_file(&arena, path, files.names[i]));
    remove(path);
}
