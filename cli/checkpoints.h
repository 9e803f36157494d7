/* The checkpoints/ of a run folder, whose files are named by their step. */
#pragma once

#include "cli/folder.h"

typedef struct CheckpointFile {
    const char *path;
    int64_t step;
} CheckpointFile;

/* Newest first. Returns how many. */
int checkpoints_list(CheckpointFile **files, Arena *arena, const char *folder);

const char *checkpoints_path(Arena *arena, const char *folder, int64_t step);

/* Keeps the `keep` newest up to `step`. Older ones go, as do those that were never finished, and
 * later ones, which a resume has passed over as damaged. */
void checkpoints_prune(const Folder *folder, int64_t step, int64_t keep);
