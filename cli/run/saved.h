/* A run's saved weights, for the commands that take --weights. */
#pragma once

#include "cli/commands/command.h"
#include "model/io/checkpoint.h"
#include "train/job/job.h"

typedef struct SavedWeights {
    const char *name; /* "final", "best" or "latest" */
    const char *path;
    int64_t step;          /* 0 if the folder does not tell */
    WeightsMeta meta;      /* zeros for a checkpoint from before they had one */
    Checkpoint checkpoint; /* held open, as a run that goes on removes its old ones; or zeros */
} SavedWeights;

/* In the run folder that is the command's subject. The caller closes them even after a failure. */
bool saved_find(SavedWeights *saved, Warnings *warnings, const Arguments *arguments, Error *err);
/* The newest good checkpoint. */
bool saved_find_checkpoint(SavedWeights *saved, const char *folder, Warnings *warnings, Error *err);
void saved_close(SavedWeights *saved);

/* "the best weights, of step 1,200" */
ShortText saved_text(const SavedWeights *saved);

/* Refuses an override of any of the space-separated `keys`, which the saved weights decide. */
bool saved_check_overrides(const Arguments *arguments, const char *keys, Error *err);

/* Makes the snapshot, which the caller frees even after a failure. */
bool saved_load(Snapshot *snapshot, Job *job, const SavedWeights *saved, Error *err);

typedef bool ModelCheck(const Job *job, const Arguments *arguments, Error *err);

/* Opens the run's model without the data that it was trained on, loads its weights, and says which
 * in a note. `paths` are samples to label, if there are any. `check` is optional, and may refuse
 * the model before its weights are read. */
bool saved_open(Snapshot *snapshot, Job *job, const Arguments *arguments, Texts paths,
                ModelCheck *check, Error *err);

/* For a subject that is a recipe or weights: refuses what chooses other weights than it does. */
bool pretrained_check_arguments(const Arguments *arguments, Error *err);
/* model.weights as the user would name them again: a path, or hf:// with the commit. */
const char *pretrained_name(Job *job);
/* As saved_open, for such a subject. */
bool pretrained_open(Snapshot *snapshot, Job *job, const Arguments *arguments, Texts paths,
                     Error *err);

/* The run's tokenizer; NULL if it had none. The caller frees it. */
bool saved_tokenizer(Tokenizer **tokenizer, const char *folder, Error *err);

/* Calls `work` with a zeroed job and snapshot, frees them, and returns the exit status. */
int saved_command(const Arguments *arguments, bool (*work)(Job *job, Snapshot *snapshot,
                                                           const Arguments *arguments, Error *err));
