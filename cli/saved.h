/* A run's saved weights, for the commands that take --weights. */
#pragma once

#include "cli/command.h"
#include "parallel/job.h"

typedef struct SavedWeights {
    const char *name; /* "final" or "best" */
    const char *path;
} SavedWeights;

/* In the run folder that is the command's subject. */
bool saved_find(SavedWeights *saved, Arena *arena, const Arguments *arguments, Error *err);

/* Refuses an override of any of the space-separated `keys`, which the saved weights decide. */
bool saved_check_overrides(const Arguments *arguments, const char *keys, Error *err);

/* Makes the snapshot, which the caller frees even after a failure. */
bool saved_load(Snapshot *snapshot, Job *job, SavedWeights saved, Error *err);

/* Opens the run's model without the data that it was trained on, and loads its weights. `paths` are
 * samples to label, if there are any. */
bool saved_open(Snapshot *snapshot, Job *job, const Arguments *arguments, const char *const *paths,
                int path_count, Error *err);

/* The run's tokenizer; NULL if it had none. The caller frees it. */
bool saved_tokenizer(Tokenizer **tokenizer, const Arguments *arguments, Error *err);

/* Calls `work` with a zeroed job and snapshot, frees them, and returns the exit status. */
int saved_command(const Arguments *arguments, bool (*work)(Job *job, Snapshot *snapshot,
                                                           const Arguments *arguments, Error *err));
