#include "cli/folder.h"

#include "base/system.h"
#include "base/temporary.h"
#include "cli/output.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define FILE_LOCK ".lock"

/* The ranks of a run that was just killed take a moment to go. */
static const double lock_patience_seconds = 3;

const char *folder_file(Arena *arena, const char *folder, const char *name)
{
    bool has_slash = *folder && folder[strlen(folder) - 1] == '/';
    return arena_format(arena, "%s%s%s", folder, has_slash ? "" : "/", name);
}

bool folder_has(const char *folder, const char *name)
{
    Arena arena = {0};
    bool exists = access(folder_file(&arena, folder, name), F_OK) == 0;
    arena_free(&arena);
    return exists;
}

bool folder_holds_run(const char *path)
{
    return folder_has(path, FILE_RECIPE) &&
           (folder_has(path, FILE_METRICS) || folder_has(path, FILE_CHECKPOINTS));
}

static bool has_status(const char *path, const char *wanted)
{
    json_t *summary = folder_read_json(path, FILE_SUMMARY);
    const char *status = json_string_value(json_object_get(summary, "status"));
    bool has = status && strcmp(status, wanted) == 0;
    json_decref(summary);
    return has;
}

bool folder_is_finished(const char *path)
{
    return has_status(path, "finished") && folder_has(path, FILE_MODEL);
}

bool folder_has_diverged(const char *path)
{
    return has_status(path, "diverged");
}

/* Whether `resume --out` was killed before it wrote the recipe. */
static bool is_half_extended(const char *path)
{
    return folder_has(path, FILE_LOCK) && folder_has(path, FILE_PARENT) &&
           !folder_has(path, FILE_RECIPE);
}

bool folder_check_run(const char *path, Error *err)
{
    if (is_half_extended(path))
        return refuse(err,
                      "%s has no " FILE_RECIPE ", as the `resume --out` that made it was stopped "
                      "too early; repeat that command",
                      path);
    if (folder_has(path, FILE_SWEEP))
        return refuse(err, "%s holds a sweep; name one of its trials, as in %s/trial-000", path,
                      path);
    if (!folder_has(path, FILE_RECIPE))
        return refuse(err, "%s is not a run folder: %s", path,
                      access(path, F_OK) == 0 ? "it has no " FILE_RECIPE : strerror(errno));
    json_t *summary = folder_read_json(path, FILE_SUMMARY);
    json_int_t format = json_integer_value(json_object_get(summary, "format"));
    json_decref(summary);
    return format <= FOLDER_FORMAT ||
           refuse(err, "%s has format %lld, and this Lockstep reads up to %d; use a newer one",
                  path, format, FOLDER_FORMAT);
}

/* What an extended run writes before its recipe, from last to first. */
static const char *const inherited[] = {FILE_CHECKPOINTS, FILE_BEST_SCORE, FILE_BEST,
                                        FILE_TRAIL,       FILE_METRICS,    FILE_PARENT};

static bool is_inherited(const char *name)
{
    for (int i = 0; i < COUNT_OF(inherited); i++) {
        size_t length = strlen(inherited[i]);
        if (strncmp(name, inherited[i], length) == 0 &&
            (!name[length] || strcmp(name + length, ".partial") == 0))
            return true;
    }
    return false;
}

/* Empty but for what a run leaves that was killed before it wrote its recipe. */
static bool is_vacant(const char *path)
{
    static const char *const harmless[] = {
        ".", "..", FILE_LOCK, (FILE_RECIPE ".partial"), (FILE_PARENT ".partial"), "lost+found"};
    bool is_half_made = is_half_extended(path);
    DIR *folder = opendir(path);
    bool vacant = true;
    for (const struct dirent *entry; folder && vacant && (entry = readdir(folder));) {
        struct stat status;
        vacant = (is_half_made && is_inherited(entry->d_name)) ||
                 (strcmp(entry->d_name, FILE_METRICS) == 0 &&
                  fstatat(dirfd(folder), FILE_METRICS, &status, 0) == 0 && status.st_size == 0);
        for (int i = 0; i < COUNT_OF(harmless); i++)
            vacant = vacant || strcmp(entry->d_name, harmless[i]) == 0;
    }
    if (folder)
        closedir(folder);
    return vacant;
}

/* All of it is copied from the run that was to be extended. */
static void remove_inherited(Folder *folder)
{
    for (int i = 0; i < COUNT_OF(inherited); i++) {
        const char *path = folder_file(&folder->arena, folder->path, inherited[i]);
        unlink(arena_format(&folder->arena, "%s.partial", path));
        temporary_folder_remove(path);
    }
}

static bool check_usable(const char *path, bool may_hold_run, Error *err)
{
    if (is_vacant(path) || (may_hold_run && folder_holds_run(path)))
        return true;
    return refuse(err, "%s %s", path,
                  folder_holds_run(path)
                      ? "already holds a run; choose another --out, or continue that run with "
                        "`lockstep resume`"
                      : "is not empty; choose a new or an empty folder for --out");
}

/* The kernel releases the lock however its holder ends, so none is ever stale. */
static bool take_lock(Folder *folder, Error *err)
{
    const char *path = folder_file(&folder->arena, folder->path, FILE_LOCK);
    folder->lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (folder->lock < 0)
        return refuse(err, "cannot write in %s: %s; choose another --out", folder->path,
                      strerror(errno));
    double deadline = system_seconds() + lock_patience_seconds;
    /* Some cluster file systems have no locks; a run goes on without. */
    while (flock(folder->lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        if (system_seconds() > deadline)
            return refuse(err, "another run is writing to %s; stop it, or choose another --out",
                          folder->path);
        system_sleep(0.02);
    }
    return true;
}

bool folder_open(Folder *folder, const char *path, bool may_hold_run, Error *err)
{
    /* Checked before the lock too, so that a folder of someone's own files is left as it is. */
    if (!folder_has(path, FILE_LOCK) && !check_usable(path, may_hold_run, err))
        return false;
    folder->path = arena_format(&folder->arena, "%s", path);
    folder->lock = -1;
    if (!folder_make(path, err) || !take_lock(folder, err) ||
        !check_usable(path, may_hold_run, err))
        return false;
    if (is_half_extended(path))
        remove_inherited(folder);
    return true;
}

bool folder_open_fresh(Folder *folder, const char *recipe, Error *err)
{
    const char *name = strrchr(recipe, '/') ? strrchr(recipe, '/') + 1 : recipe;
    const char *extension = strrchr(name, '.');
    int length = (int)(extension && extension > name ? (size_t)(extension - name) : strlen(name));
    char stamp[32];
    struct tm local;
    time_t now = time(NULL);
    strftime(stamp, sizeof stamp, "%Y%m%d-%H%M%S", localtime_r(&now, &local));
    if (!folder_make("runs", err))
        return false;
    const char *stem = arena_format(&folder->arena, "runs/%.*s-%s", length, name, stamp);
    const char *path = stem;
    /* Of several runs that start at once, mkdir succeeds for exactly one. */
    for (int attempt = 2; mkdir(path, 0777) != 0; attempt++) {
        if (errno != EEXIST)
            return refuse(err, "cannot make the folder %s: %s; name another with --out", path,
                          strerror(errno));
        path = arena_format(&folder->arena, "%s-%d", stem, attempt);
    }
    return folder_open(folder, path, false, err);
}

void folder_close(Folder *folder)
{
    if (folder->path && folder->lock >= 0)
        close(folder->lock);
    arena_free(&folder->arena);
    *folder = (Folder){0};
}

bool folder_write(const Folder *folder, const char *name, Bytes contents, Error *err)
{
    Arena arena = {0};
    bool written = file_replace(folder_file(&arena, folder->path, name), contents, err);
    arena_free(&arena);
    return written;
}

bool folder_write_json(const Folder *folder, const char *name, json_t *value, Error *err)
{
    char *text = json_dumps(value, JSON_INDENT(2) | JSON_NUMBERS);
    json_decref(value);
    if (!text)
        return fail_memory(err, "no memory to write %s", name);
    size_t length = strlen(text);
    text[length] = '\n';
    bool written = folder_write(folder, name, (Bytes){text, length + 1}, err);
    free(text);
    return written;
}

bool folder_copy(const Folder *folder, const char *from, const char *name, int64_t most, Error *err)
{
    Arena arena = {0};
    MappedFile file = {0};
    bool copied =
        !folder_has(from, name) ||
        (file_map(&file, folder_file(&arena, from, name), err) &&
         folder_write(folder, name, (Bytes){file.bytes, smaller((int64_t)file.size, most)}, err));
    file_unmap(&file);
    arena_free(&arena);
    return copied;
}

json_t *folder_read_json(const char *folder, const char *name)
{
    Arena arena = {0};
    json_t *value = json_load_file(folder_file(&arena, folder, name), 0, NULL);
    arena_free(&arena);
    return value;
}

void folder_remove(const Folder *folder, const char *name)
{
    Arena arena = {0};
    unlink(folder_file(&arena, folder->path, name));
    arena_free(&arena);
}
