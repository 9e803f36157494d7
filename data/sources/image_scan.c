#include "data/sources/image_scan.h"

#include "base/os/parallel_for.h"
#include "base/os/system.h"
#include "data/data_files.h"
#include "data/folder_walk.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

enum { FILES_PER_TURN = 1024 };

static const struct {
    const char *extension;
    ImageKind kind;
} kinds[] = {
    {"jpg", IMAGE_JPEG},     {"jpeg", IMAGE_JPEG},    {"png", IMAGE_PNG},
    {"jpe", IMAGE_JPEG},     {"jfif", IMAGE_JPEG},    {"webp", IMAGE_WEBP},
    {"bmp", IMAGE_FOREIGN},  {"gif", IMAGE_FOREIGN},  {"tif", IMAGE_TIFF},
    {"tiff", IMAGE_TIFF},    {"heic", IMAGE_FOREIGN}, {"heif", IMAGE_FOREIGN},
    {"avif", IMAGE_FOREIGN}, {"jxl", IMAGE_FOREIGN},  {"jp2", IMAGE_FOREIGN},
    {"ppm", IMAGE_FOREIGN},  {"pgm", IMAGE_FOREIGN},  {"pbm", IMAGE_FOREIGN},
    {"pnm", IMAGE_FOREIGN},  {"tga", IMAGE_FOREIGN},  {"exr", IMAGE_FOREIGN},
    {"dcm", IMAGE_DICOM},    {"dng", IMAGE_FOREIGN},  {"cr2", IMAGE_FOREIGN},
    {"nef", IMAGE_FOREIGN},  {"arw", IMAGE_FOREIGN},
};

ImageKind image_kind_by_name(const char *name)
{
    const char *dot = strrchr(name, '.');
    for (int i = 0; dot && i < COUNT_OF(kinds); i++)
        if (strcasecmp(dot + 1, kinds[i].extension) == 0)
            return kinds[i].kind;
    return IMAGE_NONE;
}

/* An editor's copy of an image would be a second sample, and might land in the other split. */
static bool is_backup(int folder, const char *name)
{
    static const char *const endings[] = {"~", ".bak", ".orig", "_original"};
    for (int i = 0; i < COUNT_OF(endings); i++) {
        int stem = (int)strlen(name) - (int)strlen(endings[i]);
        if (stem < 1 || strcasecmp(name + stem, endings[i]) != 0)
            continue;
        char original[PATH_MAX];
        snprintf(original, sizeof original, "%.*s", stem, name);
        return faccessat(folder, original, F_OK, 0) == 0;
    }
    return false;
}

bool image_kind_of(ImageKind *kind, int folder, const char *name, Error *err)
{
    *kind = image_kind_by_name(name);
    if (*kind == IMAGE_JPEG || *kind == IMAGE_PNG || is_backup(folder, name))
        return true;
    /* The index of a medical disc is a DICOM file too. */
    if (strcasecmp(path_name(name), "DICOMDIR") == 0)
        return true;
    int descriptor = openat(folder, name, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return !errno_is_transient(errno) || fail(err, "cannot read it: %s", strerror(errno));
    uint8_t start[IMAGE_SIGNATURE_BYTES];
    ssize_t got = file_read(descriptor, start, sizeof start);
    int cause = errno;
    close(descriptor);
    if (got < 0)
        return fail(err, "cannot read it: %s", strerror(cause));
    ImageKind found = image_kind_by_content((Bytes){start, got});
    if (found != IMAGE_NONE)
        *kind = found;
    return true;
}

typedef struct NameScan {
    FILE *block;
    FolderScan *found;
    size_t root_length; /* with its slash */
} NameScan;

/* Turns a link, or an unknown type, into what the entry leads to. Below the top, a link with the
 * name of an image is taken at its word, since some sets are a million such links. */
static bool resolve_type(FolderEntry *entry, Error *err)
{
    if (entry->type == S_IFLNK && entry->parent->parent && image_kind_by_name(entry->name))
        entry->type = S_IFREG;
    if (entry->type != S_IFLNK && entry->type != 0)
        return true;
    struct stat status;
    if (stat(entry->path, &status) == 0)
        entry->type = status.st_mode & S_IFMT;
    else if (image_kind_by_name(entry->name))
        entry->type = S_IFREG;
    else if (errno != ELOOP)
        return refuse(err, "cannot follow %s: %s; repair or remove the link", entry->path,
                      strerror(errno));
    return true;
}

static void record(NameScan *scan, const char *path, const char *ending)
{
    fputs(path + scan->root_length, scan->block);
    fwrite(ending, 1, strlen(ending) + 1, scan->block);
    scan->found->count++;
}

static bool scan_entry(FolderEntry *entry, void *subject, Error *err)
{
    NameScan *scan = subject;
    if (entry->is_hidden) {
        scan->found->hidden++;
        return true;
    }
    if (strlen(entry->path) > PATH_MAX - 2)
        return refuse(err, "a path is longer than the limit of %d bytes: %s", PATH_MAX - 2,
                      entry->path);
    if (!resolve_type(entry, err))
        return false;
    if (entry->type == S_IFREG)
        record(scan, entry->path, "");
    if (entry->type != S_IFDIR)
        return true;

    struct stat status;
    if (stat(entry->path, &status) != 0)
        return refuse(err, "cannot list %s: %s", entry->path, strerror(errno));
    entry->id = file_id(&status);
    for (const FolderEntry *outer = entry->parent; outer; outer = outer->parent)
        if (file_id_equal(outer->id, entry->id))
            return true;
    if (entry->parent && !entry->parent->parent)
        record(scan, entry->path, "/");
    return folder_walk(entry, scan_entry, scan, err);
}

static bool find_names(FolderScan *found, const char *root, Error *err)
{
    NameScan scan = {open_memstream(&found->text, &found->text_bytes), found, strlen(root) + 1};
    if (!scan.block)
        return fail_memory(err, "no memory to list the images");
    bool scanned = scan_entry(&(FolderEntry){.path = root, .type = S_IFDIR}, &scan, err);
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
    struct stat status;
    if (stat(root, &status) == 0 && S_ISREG(status.st_mode))
        return refuse(err, "it is a file; name a folder of images, or for a list of them use "
                           "format: table");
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
