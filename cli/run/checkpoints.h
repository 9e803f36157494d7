/* The checkpoints/ of a run folder, whose files are named by their step. */
#pragma once

#include "cli/run/folder.h"

typedef struct CheckpointFile {
    const char *path;
    int64_t step;
} CheckpointFile;

typedef struct CheckpointFiles {
    CheckpointFile *items; /* newest first */
    int count;
} CheckpointFiles;

/* Fails if checkpoints/ is there and cannot be read. */
bool checkpoints_find(CheckpointFiles *files, Arena *arena, const char *folder, Error *err);

const char *checkpoints_path(Arena *arena, const char *folder, int64_t step);

/* Renames those after `step`, which a resume has passed over as damaged. */
bool checkpoints_set_aside(const Folder *folder, int64_t step, Error *err);

/* Keeps the `keep` newest. Older ones go, as do those that were never finished. */
void checkpoints_prune(const char *folder, int64_t keep);
