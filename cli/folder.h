/* A run folder: its files' names, and the one writer that it has at a time. */
#pragma once

#include "base/arena.h"
#include "base/files.h"

#include <jansson.h>

enum { FOLDER_FORMAT = 1 };

#define FILE_RECIPE "recipe.yaml"
#define FILE_METRICS "metrics.jsonl"
#define FILE_SUMMARY "summary.json"
#define FILE_MODEL "model.safetensors"
#define FILE_BEST "best.safetensors"
#define FILE_BEST_SCORE "best.json"
#define FILE_PARENT "parent.json"
#define FILE_TRAIL "steps.bin"
#define FILE_PROFILE "profile.json"
#define FILE_TRACE "trace.json"
#define FILE_CHECKPOINTS "checkpoints"
#define FILE_SWEEP "sweep.json" /* marks a sweep's folder, which holds runs */

const char *folder_file(Arena *arena, const char *folder, const char *name);

bool folder_has(const char *folder, const char *name);
bool folder_holds_run(const char *path);
bool folder_is_finished(const char *path);
bool folder_has_diverged(const char *path);
/* Refuses a path that holds no run, or one in a format that is too new. */
bool folder_check_run(const char *path, Error *err);

/* A zeroed Folder is closed. */
typedef struct Folder {
    Arena arena;
    const char *path;
    int lock;
} Folder;

/* Makes the folder if need be, and takes it for writing. It must be empty, or with `may_hold_run`
 * hold a run. */
bool folder_open(Folder *folder, const char *path, bool may_hold_run, Error *err);
/* A new folder under runs/, named after the recipe and the time. */
bool folder_open_fresh(Folder *folder, const char *recipe, Error *err);
void folder_close(Folder *folder);

/* These replace a file atomically. The first frees the value. */
bool folder_write_json(const Folder *folder, const char *name, json_t *value, Error *err);
bool folder_write(const Folder *folder, const char *name, Bytes contents, Error *err);
/* Copies up to `most` bytes of another run's file, if it has that file. */
bool folder_copy(const Folder *folder, const char *from, const char *name, int64_t most,
                 Error *err);

/* NULL if the file is absent or damaged. */
json_t *folder_read_json(const char *folder, const char *name);
void folder_remove(const Folder *folder, const char *name);
