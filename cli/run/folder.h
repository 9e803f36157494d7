/* A run folder: the names of its files, queries of its state (folder_state.c), and the lock and
 * atomic writes of its one writer (folder.c). */
#pragma once

#include "base/json.h"
#include "base/os/files.h"

enum { FOLDER_FORMAT = 2 };

#define FILE_RECIPE "recipe.yaml"
#define FILE_METRICS "metrics.jsonl"
#define FILE_SUMMARY "summary.json"
#define FILE_VALIDATION "validation.json"
#define FILE_MODEL "model.safetensors"
#define FILE_BEST "best.safetensors"
#define FILE_BEST_SCORE "best.json"
#define FILE_SMOOTHED_BEST "best-smoothed.safetensors"
#define FILE_SMOOTHED_BEST_SCORE "best-smoothed.json"
#define FILE_PARENT "parent.json"
#define FILE_STEP_HASHES "steps.bin"
#define FILE_PROFILE "profile.json"
#define FILE_TRACE "trace.json"
#define FILE_CHECKPOINTS "checkpoints"
#define FILE_CHECKPOINTED ".checkpointed" /* says that there has been a checkpoint */
#define FILE_LOCK ".lock"
#define FILE_SWEEP "sweep.json" /* marks a sweep's folder, which holds runs */
#define FOLDER_STATE "state"    /* in a sweep's folder; has the recipes of its trials */
#define FILE_ONNX "model.onnx"  /* marks an export's */

#define ONNX_IS_OUTPUT "ONNX is for other runtimes, so name the run that it was exported from"

/* Whether both paths lead to one folder. */
bool folders_are_same(const char *one, const char *other);

/* These fail if the file cannot be read. `value` is NULL if it is absent, or is not JSON. */
bool file_load_json(json_t **value, const char *path, Error *err);
bool folder_load_json(json_t **value, const char *folder, const char *name, Error *err);
/* For what is only shown: NULL in all those cases. */
json_t *folder_read_json(const char *folder, const char *name);
/* One top-level number of such a file; NaN in all those cases. */
double folder_read_number(const char *folder, const char *name, const char *key);

/* The step from which the run extends another, as parent.json says; 0 if it extends none. */
int64_t folder_parent_step(const char *path);

/* Whether Lockstep has begun a run there. A project may have a recipe.yaml and checkpoints too. */
bool folder_find_run(bool *holds_run, const char *path, Error *err);
/* The same, but true if that cannot be told. */
bool folder_holds_run(const char *path);

/* What summary.json says of how the run ended. All zero without one. */
typedef struct RunEnding {
    int64_t format;
    bool is_ours; /* Lockstep wrote the file */
    bool finished, interrupted, diverged, paused;
} RunEnding;

bool folder_read_ending(RunEnding *ending, const char *path, Error *err);
/* For a command's scratch folders, where an unreadable summary is as good as none. */
bool folder_is_finished(const char *path);
bool folder_has_diverged(const char *path);

/* Refuses a file or folder whose format is newer than `newest`. */
bool format_check_version(const char *path, int64_t format, int newest, Error *err);
/* For a command that reads a run: refuses a path with no recipe, or a format that is too new. */
bool folder_check_run(const char *path, Error *err);
/* For one that goes on with it: also refuses a folder that only looks like a run's. */
bool folder_check_resumable(const char *path, Error *err);
/* Refuses a folder that holds anything, but for what a run leaves that was killed before it wrote
 * its recipe, and with `may_hold_run` a run. */
bool folder_check_usable(const char *path, bool may_hold_run, Error *err);
/* Removes what a `resume --out` had copied when it was killed before it wrote its recipe. */
void folder_clear_half_extension(const char *path);

/* A folder that is held open. A zeroed Folder is closed. */
typedef struct Folder {
    Arena arena;
    /* Leads to this folder whatever becomes of its name, in this process and its children. It is
     * not for the user's eyes: see folder_name and folder_explain. */
    const char *path;
    const char *given_name;
    int descriptor;
    int lock; /* a descriptor, or 0 */
} Folder;

/* Makes the folder if need be, and takes it for writing, if folder_check_usable allows. */
bool folder_open(Folder *folder, const char *path, bool may_hold_run, Error *err);
/* A new folder under runs/, named after the recipe and the time. */
bool folder_open_fresh(Folder *folder, const char *recipe, Error *err);
/* Holds an existing folder without its lock, for writers that share it. */
bool folder_hold(Folder *folder, const char *path, Error *err);
void folder_close(Folder *folder);

/* What the user called the folder or, once it has been renamed, where it is now. */
PathText folder_name(const Folder *folder);
/* The same for a file in it. */
PathText folder_file_name(const Folder *folder, const char *name);

/* Fails if the folder, or its lock, has been removed. */
bool folder_check_present(const Folder *folder, Error *err);
/* Makes an error about files under `path` fit for the user. Returns false, as `fail` does. */
bool folder_explain(const Folder *folder, Error *err);

/* These replace a file atomically. The first frees the value. */
bool folder_write_json(const Folder *folder, const char *name, json_t *value, Error *err);
bool folder_write(const Folder *folder, const char *name, Bytes contents, Error *err);
/* Copies up to `most` bytes of another run's file, if it has that file. */
bool folder_copy(const Folder *folder, const char *from, const char *name, int64_t most,
                 Error *err);
/* Renames a file within the folder, if it has that file. */
bool folder_move(const Folder *folder, const char *name, const char *new_name, Error *err);
void folder_remove(const Folder *folder, const char *name);
