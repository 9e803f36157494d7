#include "base/os/temporary.h"

#include <errno.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool temporary_folder_new(const char **path, Arena *arena, Error *err)
{
    const char *parent = getenv("TMPDIR");
    if (!parent || !*parent)
        parent = P_tmpdir;
    *path = mkdtemp(arena_format(arena, "%s/lockstep-XXXXXX", parent));
    return *path || fail(err, "cannot make a folder in %s: %s; set TMPDIR to a place with room",
                         parent, strerror(errno));
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    remove(path);
    return 0;
}

void temporary_folder_remove(const char *path)
{
    enum { OPEN_FOLDERS = 8 };
    if (path)
        nftw(path, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
}
