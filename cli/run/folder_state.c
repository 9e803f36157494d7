/* Works out from a folder's files whether it holds a run, and how that ended.
 * A file that cannot be read is an error, never an answer. */
#include "base/os/temporary.h"
#include "base/words.h"
#include "cli/run/checkpoints.h"
#include "cli/run/folder.h"
#include "model/io/checkpoint.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define PARTIAL ".partial"

bool file_load_json(json_t **value, const char *path, Error *err)
{
    *value = NULL;
    if (!file_exists(path))
        return true;
    ScopedFile file = {0};
    if (!file_map_whole(&file, path, err))
        return false;
    if (file.size)
        *value = json_loadb((const char *)file.bytes, file.size, 0, NULL);
    return true;
}

bool folder_load_json(json_t **value, const char *folder, const char *name, Error *err)
{
    return file_load_json(value, folder_path(folder, name).text, err);
}

json_t *folder_read_json(const char *folder, const char *name)
{
    json_t *value;
    folder_load_json(&value, folder, name, &(Error){0});
    return value;
}

double folder_read_number(const char *folder, const char *name, const char *key)
{
    json_auto_t *object = folder_read_json(folder, name);
    return json_number_at(object, key);
}

int64_t folder_parent_step(const char *path)
{
    double step = folder_read_number(path, FILE_PARENT, "step");
    return fabs(step) < 0x1p63 ? (int64_t)step : 0;
}

typedef struct FolderListing {
    Arena arena;
    const char *path;
    FileNames files;
} FolderListing;

static bool is_listed(const FolderListing *listing, const char *name)
{
    for (int i = 0; i < listing->files.count; i++)
        if (strcmp(listing->files.names[i], name) == 0)
            return true;
    return false;
}

/* What an extended run writes before its recipe, from last to first. */
static const char *const inherited[] = {FILE_CHECKPOINTED, FILE_CHECKPOINTS, FILE_BEST_SCORE,
                                        FILE_BEST,         FILE_STEP_HASHES, FILE_METRICS,
                                        FILE_PARENT};

static bool is_inherited(const char *name)
{
    for (int i = 0; i < COUNT_OF(inherited); i++) {
        size_t length = strlen(inherited[i]);
        if (strncmp(name, inherited[i], length) == 0 &&
            (!name[length] || strcmp(name + length, PARTIAL) == 0))
            return true;
    }
    return false;
}

/* Whether `resume --out` was killed before it wrote the recipe. */
static bool is_half_extended(const char *path)
{
    return !folder_has(path, FILE_RECIPE) && folder_has(path, FILE_LOCK) &&
           folder_has(path, FILE_PARENT);
}

/* Whether a run may leave this file before it has written its recipe, or a sweep its manifest. */
static bool precedes_recipe(FolderListing *listing, const char *name)
{
    static const char harmless[] = FILE_LOCK " " FILE_RECIPE PARTIAL " " FILE_PARENT PARTIAL
                                             " " FILE_SWEEP PARTIAL " lost+found";
    if (words_include(harmless, name))
        return true;
    struct stat status;
    return strcmp(name, FILE_METRICS) == 0 &&
           stat(folder_path(listing->path, name).text, &status) == 0 && status.st_size == 0;
}

static bool is_vacant(FolderListing *listing)
{
    bool is_half_made = is_listed(listing, FILE_LOCK) && is_listed(listing, FILE_PARENT);
    for (int i = 0; i < listing->files.count; i++) {
        const char *name = listing->files.names[i];
        if (!precedes_recipe(listing, name) && !(is_half_made && is_inherited(name)))
            return false;
    }
    return true;
}

/* Whether a run was killed just after it wrote its recipe. */
static bool is_just_begun(FolderListing *listing)
{
    for (int i = 0; i < listing->files.count; i++) {
        const char *name = listing->files.names[i];
        if (!precedes_recipe(listing, name) && strcmp(name, FILE_RECIPE) != 0)
            return false;
    }
    return is_listed(listing, FILE_LOCK) && is_listed(listing, FILE_METRICS);
}

static bool find_our_checkpoint(bool *found, FolderListing *listing, Error *err)
{
    CheckpointFiles files;
    if (!checkpoints_find(&files, &listing->arena, listing->path, err))
        return false;
    for (int i = 0; i < files.count && !*found; i++) {
        Checkpoint checkpoint;
        *found = checkpoint_open(&checkpoint, files.items[i].path, err);
        if (*found)
            checkpoint_close(&checkpoint);
        else if (!checkpoint.is_damaged)
            return false;
    }
    return true;
}

static bool find_run(bool *found, FolderListing *listing, Error *err)
{
    *found = false;
    if (!is_listed(listing, FILE_RECIPE))
        return true;
    bool has_logs = is_listed(listing, FILE_STEP_HASHES) && is_listed(listing, FILE_METRICS);
    *found = has_logs || is_listed(listing, FILE_CHECKPOINTED) || is_just_begun(listing);
    /* The rest is for a folder of which only a part was copied. */
    RunEnding ending = {0};
    if (!*found && !folder_read_ending(&ending, listing->path, err))
        return false;
    *found = *found || ending.is_ours;
    /* Final weights without our summary are someone's own. */
    if (*found || is_listed(listing, FILE_MODEL))
        return true;
    return find_our_checkpoint(found, listing, err);
}

bool folder_find_run(bool *holds_run, const char *path, Error *err)
{
    FolderListing listing = {.path = path};
    bool told = folder_list(&listing.files, &listing.arena, path, err) &&
                find_run(holds_run, &listing, err);
    arena_free(&listing.arena);
    return told;
}

bool folder_holds_run(const char *path)
{
    bool holds_run;
    return !folder_find_run(&holds_run, path, &(Error){0}) || holds_run;
}

bool folder_read_ending(RunEnding *ending, const char *path, Error *err)
{
    json_auto_t *summary = NULL;
    bool read = folder_load_json(&summary, path, FILE_SUMMARY, err);
    const char *status = json_text_at(summary, "status");
    *ending = (RunEnding){
        .format = json_integer_at(summary, "format"),
        .is_ours = json_object_get(json_object_get(summary, "versions"), "lockstep") != NULL,
        .finished = status && strcmp(status, "finished") == 0,
        .interrupted = status && strcmp(status, "interrupted") == 0,
        .diverged = status && strcmp(status, "diverged") == 0,
        .paused = json_is_true(json_object_get(summary, "paused")),
    };
    return read;
}

bool folder_is_finished(const char *path)
{
    RunEnding ending;
    folder_read_ending(&ending, path, &(Error){0});
    return ending.finished && folder_has(path, FILE_MODEL);
}

bool folder_has_diverged(const char *path)
{
    RunEnding ending;
    folder_read_ending(&ending, path, &(Error){0});
    return ending.diverged;
}

bool format_check_version(const char *path, int64_t format, int newest, Error *err)
{
    return format <= newest ||
           refuse(err,
                  "%s has format %" PRId64 ", and this Lockstep reads up to %d; use a newer one",
                  path, format, newest);
}

bool folder_check_run(const char *path, Error *err)
{
    if (access(path, F_OK) != 0)
        return refuse(err, "%s is not a run folder: %s", path, strerror(errno));
    RunEnding ending;
    if (folder_has(path, FILE_RECIPE))
        return folder_read_ending(&ending, path, err) &&
               format_check_version(path, ending.format, FOLDER_FORMAT, err);
    if (is_half_extended(path))
        return refuse(err,
                      "%s has no " FILE_RECIPE ", as the `resume --out` that made it was stopped "
                      "too early; repeat that command",
                      path);
    if (folder_has(path, FILE_SWEEP))
        return refuse(err, "%s holds a sweep; name one of its trials, as in %s/trial-000", path,
                      path);
    if (folder_has(path, FILE_ONNX))
        return refuse(err, "%s holds an export; " ONNX_IS_OUTPUT, path);
    return refuse(err, "%s is not a run folder: it has no " FILE_RECIPE, path);
}

bool folder_check_resumable(const char *path, Error *err)
{
    bool holds_run;
    if (!folder_check_run(path, err) || !folder_find_run(&holds_run, path, err))
        return false;
    return holds_run || refuse(err,
                               "%s is not a run folder: it has a " FILE_RECIPE ", but none of the "
                               "files that only a run writes; name the folder that was --out",
                               path);
}

static bool check_usable(FolderListing *listing, bool may_hold_run, Error *err)
{
    if (is_vacant(listing))
        return true;
    bool holds_run;
    if (!find_run(&holds_run, listing, err))
        return false;
    if (!holds_run)
        return refuse(err, "%s is not empty; choose a new or an empty folder for --out",
                      listing->path);
    return may_hold_run || refuse(err,
                                  "%s already holds a run; choose another --out, or continue that "
                                  "run with `lockstep resume`",
                                  listing->path);
}

bool folder_check_usable(const char *path, bool may_hold_run, Error *err)
{
    FolderListing listing = {.path = path};
    bool usable = folder_list(&listing.files, &listing.arena, path, err) &&
                  check_usable(&listing, may_hold_run, err);
    arena_free(&listing.arena);
    return usable;
}

void folder_clear_half_extension(const char *path)
{
    if (!is_half_extended(path))
        return;
    for (int i = 0; i < COUNT_OF(inherited); i++) {
        unlink(folder_path(path, short_text("%s" PARTIAL, inherited[i]).text).text);
        temporary_folder_remove(folder_path(path, inherited[i]).text);
    }
}
