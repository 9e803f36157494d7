#include "cli/run/checkpoints.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PREFIX "step-"
#define SUFFIX ".safetensors"

static int newest_first(const void *left, const void *right)
{
    int64_t a = ((const CheckpointFile *)left)->step;
    int64_t b = ((const CheckpointFile *)right)->step;
    return (a < b) - (a > b);
}

static bool list(CheckpointFiles *files, Arena *arena, const char *run, const char *suffix,
                 Error *err)
{
    *files = (CheckpointFiles){0};
    const char *path = folder_file(arena, run, FILE_CHECKPOINTS);
    FileNames entries;
    if (!folder_list(&entries, arena, path, err))
        return false;
    for (int i = 0; i < entries.count; i++) {
        const char *name = entries.names[i];
        if (strncmp(name, PREFIX, strlen(PREFIX)) != 0)
            continue;
        char *rest;
        int64_t step = strtoll(name + strlen(PREFIX), &rest, 10);
        CheckpointFile file = {folder_file(arena, path, name), step};
        if (strcmp(rest, suffix) == 0)
            ARENA_APPEND(arena, files->items, files->count, file);
    }
    if (files->count)
        qsort(files->items, files->count, sizeof *files->items, newest_first);
    return true;
}

bool checkpoints_find(CheckpointFiles *files, Arena *arena, const char *folder, Error *err)
{
    return list(files, arena, folder, SUFFIX, err);
}

const char *checkpoints_path(Arena *arena, const char *folder, int64_t step)
{
    return folder_file(arena, folder,
                       arena_format(arena, FILE_CHECKPOINTS "/" PREFIX "%08" PRId64 SUFFIX, step));
}

static bool set_aside(Arena *arena, const char *path, Error *err)
{
    const char *aside = arena_format(arena, "%s.damaged", path);
    for (int copy = 2; access(aside, F_OK) == 0; copy++)
        aside = arena_format(arena, "%s.damaged-%d", path, copy);
    return rename(path, aside) == 0 || fail(err, "cannot set %s aside: %s", path, strerror(errno));
}

bool checkpoints_set_aside(const Folder *folder, int64_t step, Error *err)
{
    ScratchArena arena = {0};
    CheckpointFiles files;
    bool done = checkpoints_find(&files, &arena, folder->path, err);
    for (int i = 0; done && i < files.count && files.items[i].step > step; i++)
        done = set_aside(&arena, files.items[i].path, err);
    return done;
}

/* What cannot be listed or removed now goes after the next save. */
static void remove_older(const char *folder, const char *suffix, int64_t keep)
{
    ScratchArena arena = {0};
    CheckpointFiles files;
    list(&files, &arena, folder, suffix, &(Error){0});
    for (int i = 0; i < files.count; i++)
        if (i >= keep)
            unlink(files.items[i].path);
}

void checkpoints_prune(const char *folder, int64_t keep)
{
    remove_older(folder, SUFFIX, keep);
    remove_older(folder, SUFFIX ".partial", 0);
}
