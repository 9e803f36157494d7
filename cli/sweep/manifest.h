/* A sweep folder: sweep.json, which is written once and lists the trials, and the files through
 * which any number of processes, on any hosts, work on them together. */
#pragma once

#include "base/config/document.h"
#include "cli/commands/command.h"
#include "cli/run/folder.h"

/* Format 1 has the same files, but began before data.copies. */
enum { SWEEP_FORMAT = 2 };

#define FILE_RESULTS "results.csv"
#define FILE_BEST_RECIPE "best.yaml"

#define METRIC_VALID_LOSS "valid loss"
#define METRIC_TRAIN_LOSS "train loss"

typedef struct Entry {
    const char *name;    /* of its run folder: "trial-007" */
    const char **values; /* of each key */
    int64_t steps;
    const char *fingerprint; /* of all that affects its result */
} Entry;

typedef struct Manifest {
    int64_t format; /* of one that was read */
    const char *path;
    Folder folder;         /* held from manifest_establish on, and `path` is then its own */
    const char *directory; /* where the command was first given */
    const char *recipe;
    const char **overrides;
    int override_count;

    const char **keys; /* seeds are the last */
    int key_count;
    const char *metric;
    int factor; /* of halving */
    int rungs;
    int repeats; /* consecutive trials that differ in their seeds alone, and so are one setting */
    Entry *trials;
    int count;
} Manifest;

bool folder_holds_sweep(const char *path);
bool manifest_read(Manifest *manifest, Arena *arena, const char *path, Error *err);

/* Makes the folder hold this sweep, unless it does already, and sets `path`. One that holds
 * anything else is refused. With a NULL `path`, it is a new one under runs/. */
bool manifest_establish(Manifest *manifest, Arena *arena, const char *path, Error *err);

/* Records where the sweep's command was given and where its files are, so that it can be continued
 * after a move. `recipes` is a list of the trials' resolved recipes. */
bool manifest_record_location(const Manifest *manifest, Item *recipes, Arena *arena, Error *err);
/* Makes `directory`, `recipe` and the overrides name the places that those have moved to. */
void manifest_relocate(Manifest *manifest, Arena *arena);

/* "trial-007 (lr.base=0.1 seed=2)", without control characters. */
const char *manifest_label(Arena *arena, const Manifest *manifest, int trial);

/* Round R ends at rung R, counted from 0; the last, number `rungs`, at the trial's own end. */
int64_t manifest_round_steps(const Manifest *manifest, int trial, int round);

const char *manifest_run_folder(Arena *arena, const Manifest *manifest, int trial);
const char *manifest_log(Arena *arena, const Manifest *manifest, int trial);
PathText manifest_log_name(Arena *arena, const Manifest *manifest, int trial); /* for the user */
/* A file of the sweep's own bookkeeping, such as "trial-007" with ".lock". */
const char *manifest_state_file(Arena *arena, const Manifest *manifest, const char *name,
                                const char *suffix);

/* Takes the lock of that name. Without `wait`, `lock` is -1 if another process has it. */
bool manifest_lock(int *lock, const Manifest *manifest, const char *name, bool wait, Error *err);
/* Does nothing to -1. A local ScopedLock, which starts as that, is released when its scope ends. */
void manifest_unlock(const int *lock);
#define ScopedLock __attribute__((cleanup(manifest_unlock))) int
