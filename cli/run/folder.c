#include "cli/run/folder.h"

#include "base/os/extensions.h"
#include "base/os/process.h"
#include "base/os/system.h"
#include "cli/show/output.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* The ranks of a run that was just killed take a moment to go. */
static const double lock_patience_seconds = 3;

static bool is_same_file(const struct stat *one, const struct stat *other)
{
    return one->st_dev == other->st_dev && one->st_ino == other->st_ino;
}

bool folders_are_same(const char *one, const char *other)
{
    struct stat a;
    struct stat b;
    return stat(one, &a) == 0 && stat(other, &b) == 0 && is_same_file(&a, &b);
}

PathText folder_name(const Folder *folder)
{
    PathText name;
    if (folders_are_same(folder->path, folder->given_name) || !realpath(folder->path, name.text))
        snprintf(name.text, sizeof name.text, "%s", folder->given_name);
    return name;
}

PathText folder_file_name(const Folder *folder, const char *name)
{
    return folder_path(folder_name(folder).text, name);
}

/* The lock tells sooner than the folder, which `rm -r` cannot remove while files are added to it.
 * It is looked up by name, since NFS renames a removed file that is open. */
static bool is_removed(const Folder *folder)
{
    struct stat held;
    struct stat named;
    if (fstat(folder->lock ? folder->lock : folder->descriptor, &held) != 0)
        return errno == ESTALE;
    if (!folder->lock)
        return held.st_nlink == 0;
    if (fstatat(folder->descriptor, FILE_LOCK, &named, 0) != 0)
        return errno == ENOENT || errno == ESTALE;
    return !is_same_file(&held, &named);
}

bool folder_check_present(const Folder *folder, Error *err)
{
    if (!folder->descriptor || !is_removed(folder))
        return true;
    return fail(err,
                "the folder %s%s was removed while in use, so nothing more can be saved; if it was "
                "moved to another disk, `lockstep resume` continues it there",
                folder->given_name, folder->lock ? ", or its " FILE_LOCK "," : "");
}

bool folder_explain(const Folder *folder, Error *err)
{
    if (!folder->descriptor || !folder_check_present(folder, err))
        return false;
    PathText name = folder_name(folder);
    size_t name_length = strlen(name.text);
    if (name_length > 1 && name.text[name_length - 1] == '/')
        name.text[name_length - 1] = '\0';
    for (char *at = err->message; (at = strstr(at, folder->path)); at++)
        error_set(err, err->kind, "%.*s%s%s", (int)(at - err->message), err->message, name.text,
                  at + strlen(folder->path));
    return false;
}

bool folder_hold(Folder *folder, const char *path, Error *err)
{
    /* Children inherit it, so that a sweep's trials find their folders by it. */
    int descriptor = open(path, O_RDONLY | O_DIRECTORY);
    if (descriptor < 0)
        return refuse(err, "cannot open the folder %s: %s", path, strerror(errno));
    folder->descriptor = descriptor;
    folder->path = process_descriptor_path(&folder->arena, descriptor);
    char resolved[PATH_MAX];
    if (process_is_descriptor_path(path) && realpath(path, resolved))
        path = resolved;
    folder->given_name = arena_format(&folder->arena, "%s", path);
    return true;
}

/* The kernel releases the lock however its holder ends, so none is ever stale. */
static bool take_lock(Folder *folder, Error *err)
{
    int lock = openat(folder->descriptor, FILE_LOCK, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (lock < 0)
        return refuse(err, "cannot write in %s: %s; choose another --out", folder->path,
                      strerror(errno));
    folder->lock = lock;
    double deadline = system_seconds() + lock_patience_seconds;
    /* Some cluster file systems have no locks; a run goes on without. */
    while (!file_lock(lock, false) && errno == EWOULDBLOCK) {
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
    if (!folder_has(path, FILE_LOCK) && !folder_check_usable(path, may_hold_run, err))
        return false;
    if (!folder_make(path, err) || !folder_hold(folder, path, err))
        return false;
    if (!take_lock(folder, err) || !folder_check_usable(folder->path, may_hold_run, err))
        return folder_explain(folder, err);
    folder_clear_half_extension(folder->path);
    return true;
}

bool folder_open_fresh(Folder *folder, const char *recipe, Error *err)
{
    const char *name = path_name(recipe);
    const char *extension = strrchr(name, '.');
    int length = (int)(extension && extension > name ? (size_t)(extension - name) : strlen(name));
    char timestamp[32];
    struct tm local;
    time_t now = time(NULL);
    strftime(timestamp, sizeof timestamp, "%Y%m%d-%H%M%S", localtime_r(&now, &local));
    if (!folder_make("runs", err))
        return false;
    const char *stem = arena_format(&folder->arena, "runs/%.*s-%s", length, name, timestamp);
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
    if (folder->lock)
        close(folder->lock);
    if (folder->descriptor)
        close(folder->descriptor);
    arena_free(&folder->arena);
    *folder = (Folder){0};
}

bool folder_write(const Folder *folder, const char *name, Bytes contents, Error *err)
{
    if (!folder_check_present(folder, err))
        return false;
    return file_replace(folder_path(folder->path, name).text, contents, err) ||
           folder_explain(folder, err);
}

bool folder_write_json(const Folder *folder, const char *name, json_t *value, Error *err)
{
    ScratchArena arena = {0};
    char *text = json_format(&arena, value, JSON_INDENT(2) | JSON_NUMBERS);
    json_decref(value);
    size_t length = strlen(text);
    text[length] = '\n';
    return folder_write(folder, name, (Bytes){text, length + 1}, err);
}

bool folder_copy(const Folder *folder, const char *from, const char *name, int64_t most, Error *err)
{
    if (!folder_has(from, name))
        return true;
    ScopedFile file = {0};
    return file_map_whole(&file, folder_path(from, name).text, err) &&
           folder_write(folder, name, (Bytes){file.bytes, smaller((int64_t)file.size, most)}, err);
}

bool folder_move(const Folder *folder, const char *name, const char *new_name, Error *err)
{
    if (!folder_has(folder->path, name) ||
        renameat(folder->descriptor, name, folder->descriptor, new_name) == 0)
        return true;
    error_set(err, ERROR_RUN, "cannot move %s/%s to %s: %s", folder->path, name, new_name,
              strerror(errno));
    return folder_explain(folder, err);
}

void folder_remove(const Folder *folder, const char *name)
{
    unlink(folder_path(folder->path, name).text);
}
