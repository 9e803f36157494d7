/* What a folder's files tell of it. A file that cannot be read is an error, never an answer. */
#include "base/os/temporary.h"
#include "cli/run/checkpoints.h"
#include "cli/run/folder.h"
#include "model/io/checkpoint.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define PARTIAL ".partial"

const char *folder_file(Arena *arena, const char *folder, const char *name)
{
    bool has_slash = *folder && folder[strlen(folder) - 1] == '/';
    return arena_format(arena, "%s%s%s", folder, has_slash ? "" : "/", name);
}

bool folder_has(const char *folder, const char *name)
{
    return file_exists_in(folder, name);
}

bool file_load_json(json_t **value, const char *path, Error *err)
{
    *value = NULL;
    if (!file_exists(path))
        return true;
    MappedFile file;
    if (!file_map_whole(&file, path, err))
        return false;
    if (file.size)
        *value = json_loadb((const char *)file.bytes, file.size, 0, NULL);
    file_unmap(&file);
    return true;
}

bool folder_load_json(json_t **value, const char *folder, const char *name, Error *err)
{
    Arena arena = {0};
    bool read = file_load_json(value, folder_file(&arena, folder, name), err);
    arena_free(&arena);
    return read;
}

json_t *folder_read_json(const char *folder, const char *name)
{
    json_t *value;
    Error ignored;
    folder_load_json(&value, folder, name, &ignored);
    return value;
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
    static const char *const harmless[] = {FILE_LOCK, (FILE_RECIPE PARTIAL), (FILE_PARENT PARTIAL),
                                           (FILE_SWEEP PARTIAL), "lost+found"};
    for (int i = 0; i < COUNT_OF(harmless); i++)
        if (strcmp(name, harmless[i]) == 0)
            return true;
    struct stat status;
    return strcmp(name, FILE_METRICS) == 0 &&
           stat(folder_file(&listing->arena, listing->path, name), &status) == 0 &&
           status.st_size == 0;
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

static bool find_our_summary(bool *found, const char *path, Error *err)
{
    json_t *summary;
    if (!folder_load_json(&summary, path, FILE_SUMMARY, err))
        return false;
    *found = json_object_get(json_object_get(summary, "versions"), "lockstep") != NULL;
    json_decref(summary);
    return true;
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
    if (!*found && !find_our_summary(found, listing->path, err))
        return false;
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
    Error ignored;
    return !folder_find_run(&holds_run, path, &ignored) || holds_run;
}

bool folder_find_status(bool *is_so, const char *path, const char *status, Error *err)
{
    json_t *summary;
    bool read = folder_load_json(&summary, path, FILE_SUMMARY, err);
    const char *found = json_string_value(json_object_get(summary, "status"));
    *is_so = found && strcmp(found, status) == 0;
    json_decref(summary);
    return read;
}

static bool has_status(const char *path, const char *status)
{
    bool is_so;
    Error ignored;
    return folder_find_status(&is_so, path, status, &ignored) && is_so;
}

bool folder_is_finished(const char *path)
{
    return has_status(path, "finished") && folder_has(path, FILE_MODEL);
}

bool folder_has_diverged(const char *path)
{
    return has_status(path, "diverged");
}

static bool check_format(const char *path, Error *err)
{
    json_t *summary;
    if (!folder_load_json(&summary, path, FILE_SUMMARY, err))
        return false;
    json_int_t format = json_integer_value(json_object_get(summary, "format"));
    json_decref(summary);
    return format <= FOLDER_FORMAT ||
           refuse(err, "%s has format %lld, and this Lockstep reads up to %d; use a newer one",
                  path, format, FOLDER_FORMAT);
}

bool folder_check_run(const char *path, Error *err)
{
    if (access(path, F_OK) != 0)
        return refuse(err, "%s is not a run folder: %s", path, strerror(errno));
    if (folder_has(path, FILE_RECIPE))
        return check_format(path, err);
    if (is_half_extended(path))
        return refuse(err,
                      "%s has no " FILE_RECIPE ", as the `resume --out` that made it was stopped "
                      "too early; repeat that command",
                      path);
    if (folder_has(path, FILE_SWEEP))
        return refuse(err, "%s holds a sweep; name one of its trials, as in %s/trial-000", path,
                      path);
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
    Arena arena = {0};
    for (int i = 0; i < COUNT_OF(inherited); i++) {
        const char *file = folder_file(&arena, path, inherited[i]);
        unlink(arena_format(&arena, "%s" PARTIAL, file));
        temporary_folder_remove(file);
    }
    arena_free(&arena);
}
