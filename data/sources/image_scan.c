#include "data/sources/image_scan.h"

#include "base/os/extensions.h"
#include "base/os/parallel_for.h"
#include "base/os/system.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { FILES_PER_TURN = 1024 };

typedef struct Scan {
    FILE *block;
    FolderScan *found;
    size_t root_length; /* with its slash */
    char path[PATH_MAX];
} Scan;

/* A folder that the scan is within. */
typedef struct ScanLevel {
    const struct ScanLevel *parent;
    struct stat identity;
    size_t length; /* of its path, with a slash */
} ScanLevel;

static bool refuse_listing(const Scan *scan, Error *err)
{
    return refuse(err, "cannot list %s: %s", scan->path, strerror(errno));
}

/* Turns a link, or an unknown type (0), into what the entry leads to. Below the top, a link with
 * the name of an image is taken at its word, since some sets are a million such links. */
static bool resolve_type(mode_t *type, const Scan *scan, const ScanLevel *level, Error *err)
{
    if (*type == S_IFLNK && level->parent && image_kind_by_name(scan->path + level->length))
        *type = S_IFREG;
    if (*type != S_IFLNK && *type != 0)
        return true;
    struct stat status;
    if (stat(scan->path, &status) == 0)
        *type = status.st_mode & S_IFMT;
    else if (image_kind_by_name(scan->path + level->length))
        *type = S_IFREG;
    else if (errno != ELOOP)
        return refuse(err, "cannot follow %s: %s; repair or remove the link", scan->path,
                      strerror(errno));
    return true;
}

static void record(Scan *scan, size_t end)
{
    fwrite(scan->path + scan->root_length, 1, end + 1 - scan->root_length, scan->block);
    scan->found->count++;
}

static bool scan_folder(Scan *scan, const ScanLevel *parent, size_t length, Error *err);

static bool scan_entry(Scan *scan, const ScanLevel *level, const struct dirent *entry, Error *err)
{
    const char *name = entry->d_name;
    if (name[0] == '.' || strcmp(name, "__MACOSX") == 0) {
        scan->found->hidden += strcmp(name, ".") != 0 && strcmp(name, "..") != 0;
        return true;
    }
    size_t end = level->length + strlen(name);
    if (end + 2 > sizeof scan->path)
        return refuse(err, "a path is longer than the limit of %d bytes: %s", PATH_MAX - 2,
                      scan->path);
    memcpy(scan->path + level->length, name, end + 1 - level->length);
    mode_t type = folder_entry_type(entry);
    if (!resolve_type(&type, scan, level, err))
        return false;
    if (type == S_IFDIR)
        return scan_folder(scan, level, end, err);
    if (type == S_IFREG)
        record(scan, end);
    return true;
}

static bool scan_entries(Scan *scan, ScanLevel *level, DIR *folder, Error *err)
{
    if (fstat(dirfd(folder), &level->identity) != 0)
        return refuse_listing(scan, err);
    for (const ScanLevel *outer = level->parent; outer; outer = outer->parent)
        if (outer->identity.st_dev == level->identity.st_dev &&
            outer->identity.st_ino == level->identity.st_ino)
            return true;
    memcpy(scan->path + level->length - 1, "/", 2);
    if (level->parent && !level->parent->parent)
        record(scan, level->length);
    const struct dirent *entry;
    for (errno = 0; (entry = readdir(folder)); errno = 0)
        if (!scan_entry(scan, level, entry, err))
            return false;
    scan->path[level->length] = '\0';
    return errno == 0 || refuse_listing(scan, err);
}

static bool scan_folder(Scan *scan, const ScanLevel *parent, size_t length, Error *err)
{
    DIR *folder = opendir(scan->path);
    if (!folder)
        return refuse_listing(scan, err);
    bool scanned =
        scan_entries(scan, &(ScanLevel){.parent = parent, .length = length + 1}, folder, err);
    closedir(folder);
    return scanned;
}

static bool find_names(FolderScan *found, const char *root, Error *err)
{
    Scan scan = {.found = found, .root_length = strlen(root) + 1};
    if (scan.root_length >= sizeof scan.path)
        return refuse(err, "the path is longer than the limit of %d bytes", PATH_MAX - 2);
    memcpy(scan.path, root, scan.root_length);
    scan.block = open_memstream(&found->text, &found->text_bytes);
    if (!scan.block)
        return fail_memory(err, "no memory to list the images");
    bool scanned = scan_folder(&scan, NULL, scan.root_length - 1, err);
    bool held = !ferror(scan.block);
    held &= fclose(scan.block) == 0;
    if (!scanned)
        return false;
    found->files = calloc(found->count + 1, sizeof *found->files);
    if (!held || !found->files)
        return fail_memory(err, "no memory for the names of %" PRId64 " files", found->count);
    for (int64_t i = 0, offset = 0; i < found->count; i++) {
        int64_t end = offset + (int64_t)strlen(found->text + offset);
        found->files[i] = (FoundFile){.name = offset, .is_folder = found->text[end - 1] == '/'};
        offset = end + 1;
    }
    return true;
}

/* A broken link has no version, and the identity of the link itself. */
static bool examine(FoundFile *file, int root, const char *name, Error *err)
{
    struct stat status = {0};
    if (fstatat(root, name, &status, 0) != 0) {
        if (errno_is_transient(errno))
            return fail(err, "cannot read it: %s", strerror(errno));
        fstatat(root, name, &status, AT_SYMLINK_NOFOLLOW);
    }
    file->id = file_id(&status);
    file->version = file_version(&status);
    if (file->version.mode)
        return image_kind_of(&file->kind, root, name, err);
    file->kind = image_kind_by_name(name);
    return true;
}

typedef struct Examination {
    FolderScan *found;
    int root;
    _Atomic int64_t next;
    atomic_bool failed;
    Error *err; /* belongs to the thread that fails first */
} Examination;

static void *examine_files(void *argument)
{
    Examination *job = argument;
    FolderScan *found = job->found;
    while (!atomic_load(&job->failed)) {
        int64_t first = atomic_fetch_add(&job->next, FILES_PER_TURN);
        if (first >= found->count)
            break;
        for (int64_t i = first; i < smaller(first + FILES_PER_TURN, found->count); i++) {
            const char *name = found->text + found->files[i].name;
            Error error;
            if (found->files[i].is_folder || examine(&found->files[i], job->root, name, &error))
                continue;
            error_prefix(&error, "%s", name);
            if (!atomic_exchange(&job->failed, true))
                *job->err = error;
            break;
        }
    }
    return NULL;
}

bool folder_scan(FolderScan *found, const char *root, Error *err)
{
    *found = (FolderScan){0};
    if (!find_names(found, root, err))
        return false;
    Examination job = {found, open(root, O_RDONLY | O_DIRECTORY | O_CLOEXEC), .err = err};
    if (job.root < 0)
        return refuse(err, "cannot list %s: %s", root, strerror(errno));
    parallel_for((int)smaller(system_cores(), divide_up(found->count, FILES_PER_TURN)),
                 examine_files, &job);
    close(job.root);
    return !atomic_load(&job.failed);
}

void folder_scan_release(FolderScan *found)
{
    free(found->text);
    free(found->files);
}
