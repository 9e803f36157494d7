#include "cli/checkpoints.h"

#include <dirent.h>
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

static int list(CheckpointFile **files, Arena *arena, const char *run, const char *suffix)
{
    const char *path = folder_file(arena, run, FILE_CHECKPOINTS);
    DIR *folder = opendir(path);
    int count = 0;
    *files = NULL;
    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        if (strncmp(entry->d_name, PREFIX, strlen(PREFIX)) != 0)
            continue;
        char *rest;
        int64_t step = strtoll(entry->d_name + strlen(PREFIX), &rest, 10);
        CheckpointFile file = {folder_file(arena, path, entry->d_name), step};
        if (strcmp(rest, suffix) == 0)
            ARENA_APPEND(arena, *files, count, file);
    }
    if (folder)
        closedir(folder);
    if (count)
        qsort(*files, count, sizeof **files, newest_first);
    return count;
}

int checkpoints_list(CheckpointFile **files, Arena *arena, const char *folder)
{
    return list(files, arena, folder, SUFFIX);
}

const char *checkpoints_path(Arena *arena, const char *folder, int64_t step)
{
    return folder_file(arena, folder,
                       arena_format(arena, FILE_CHECKPOINTS "/" PREFIX "%08" PRId64 SUFFIX, step));
}

void checkpoints_prune(const Folder *folder, int64_t step, int64_t keep)
{
    Arena arena = {0};
    CheckpointFile *files;
    for (int i = 0, count = list(&files, &arena, folder->path, SUFFIX); i < count; i++)
        if (files[i].step > step || keep-- <= 0)
            unlink(files[i].path);
    for (int i = 0, count = list(&files, &arena, folder->path, SUFFIX ".partial"); i < count; i++)
        unlink(files[i].path);
    arena_free(&arena);
}
