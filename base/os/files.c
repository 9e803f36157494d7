#include "base/os/files.h"

#include "base/os/platform.h"
#include "base/shape.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

static bool is_separator(char letter)
{
    return letter && strchr(PATH_SEPARATORS, letter);
}

PathText folder_path(const char *folder, const char *name)
{
    bool has_slash = *folder && is_separator(folder[strlen(folder) - 1]);
    PathText path;
    snprintf(path.text, sizeof path.text, "%s%s%s", folder, has_slash ? "" : "/", name);
    return path;
}

const char *folder_file(Arena *arena, const char *folder, const char *name)
{
    return arena_format(arena, "%s", folder_path(folder, name).text);
}

char *path_with_slashes(Arena *arena, const char *path)
{
    char *copy = arena_format(arena, "%s", path);
    for (char *at = copy; (at = strpbrk(at, PATH_SEPARATORS)); at++)
        *at = '/';
    return copy;
}

const char *path_name(const char *path)
{
    for (const char *slash; (slash = strpbrk(path, PATH_SEPARATORS));)
        path = slash + 1;
    return path;
}

const char *path_suffix(const char *path)
{
    const char *dot = strrchr(path_name(path), '.');
    return dot ? dot : "";
}

bool path_is_folder(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

static bool map_descriptor(MappedFile *file, int descriptor, Error *err)
{
    struct stat status;
    if (fstat(descriptor, &status) != 0)
        return refuse(err, "%s", strerror(errno));
    if (S_ISDIR(status.st_mode))
        return refuse(err, "it is a folder, not a file");
    if (!S_ISREG(status.st_mode))
        return refuse(err, "it is a pipe or a device, not a file; save its contents to a file, "
                           "which can be read more than once");
    if (status.st_size == 0)
        return true;
    void *bytes = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (bytes == MAP_FAILED && errno == ENOMEM)
        return refuse(err, "its %s cannot be mapped into this process's memory; raise `ulimit -v`",
                      bytes_text(status.st_size).text);
    if (bytes == MAP_FAILED)
        return refuse(err, "%s", strerror(errno));
    *file = (MappedFile){bytes, status.st_size};
    return true;
}

ssize_t file_read(int descriptor, void *buffer, size_t bytes)
{
    ssize_t got;
    do
        got = read(descriptor, buffer, bytes);
    while (got < 0 && errno == EINTR);
    return got;
}

static bool read_through(int descriptor, Error *err)
{
    char buffer[1 << 16];
    ssize_t size;
    do
        size = read(descriptor, buffer, sizeof buffer);
    while (size > 0);
    return size == 0 || refuse(err, "%s", strerror(errno));
}

static bool map_path(MappedFile *file, const char *path, bool reads_through, Error *err)
{
    *file = (MappedFile){0};
    /* Without O_NONBLOCK, opening a pipe waits for a writer. */
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return refuse(err, "cannot read %s: %s", path, strerror(errno));
    bool mapped =
        map_descriptor(file, descriptor, err) && (!reads_through || read_through(descriptor, err));
    close(descriptor);
    if (mapped)
        return true;
    file_unmap(file);
    return fail_within(err, "cannot read %s", path);
}

bool file_map(MappedFile *file, const char *path, Error *err)
{
    return map_path(file, path, false, err);
}

bool file_map_whole(MappedFile *file, const char *path, Error *err)
{
    return map_path(file, path, true, err);
}

void file_unmap(MappedFile *file)
{
    if (file->size)
        munmap((void *)file->bytes, file->size);
    *file = (MappedFile){0};
}

bool file_read_text(char **text, Arena *arena, const char *path, Error *err)
{
    ScopedFile file = {0};
    if (!file_map(&file, path, err))
        return false;
    *text = arena_format(arena, "%.*s", (int)file.size, file.size ? (const char *)file.bytes : "");
    return true;
}

bool file_exists(const char *path)
{
    struct stat status;
    if (lstat(path, &status) == 0)
        return true;
    return errno != ENOENT && errno != ENOTDIR && errno != ENAMETOOLONG;
}

bool folder_has(const char *folder, const char *name)
{
    return file_exists(folder_path(folder, name).text);
}

uint64_t file_fingerprint(const char *path)
{
    ScopedFile file = {0};
    if (!file_map(&file, path, &(Error){0}))
        return 0;
    return XXH3_64bits(file.bytes, file.size);
}

/* On failure, errno has the cause. */
static bool write_durably(const char *path, bool (*fill)(FILE *, void *), void *context)
{
    FILE *file = fopen(path, "wbe");
    if (!file)
        return false;
    bool written = fill(file, context) && fflush(file) == 0 && fsync(fileno(file)) == 0;
    int cause = errno;
    if (fclose(file) != 0 && written)
        return false;
    errno = cause;
    return written;
}

static bool sync_folder(const char *path)
{
    int descriptor = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (descriptor < 0)
        return false;
    /* Some network file systems cannot sync a folder. */
    bool synced = fsync(descriptor) == 0 || errno == EINVAL;
    close(descriptor);
    return synced;
}

bool file_replace_by(const char *path, bool (*fill)(FILE *file, void *context), void *context,
                     Error *err)
{
    char partial[PATH_MAX];
    if (snprintf(partial, sizeof partial, "%s.partial", path) >= (int)sizeof partial)
        return fail(err, "cannot write %s: %s", path, strerror(ENAMETOOLONG));
    if (!write_durably(partial, fill, context) || rename(partial, path) != 0) {
        int cause = errno;
        unlink(partial);
        return fail(err, "cannot write %s: %s", path, strerror(cause));
    }
    return sync_folder(dirname(partial)) || fail(err, "cannot write %s: %s", path, strerror(errno));
}

static bool write_bytes(FILE *file, void *context)
{
    const Bytes *contents = context;
    return !contents->size || fwrite(contents->data, contents->size, 1, file) == 1;
}

bool file_replace(const char *path, Bytes contents, Error *err)
{
    return file_replace_by(path, write_bytes, &contents, err);
}

bool file_create(const char *path, Bytes contents, Error *err)
{
    int descriptor = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (descriptor < 0)
        return refuse(err, "cannot make %s: %s", path, strerror(errno));
    close(descriptor);
    if (write_durably(path, write_bytes, &contents))
        return true;
    int cause = errno;
    unlink(path);
    return fail(err, "cannot write %s: %s", path, strerror(cause));
}

static int compare_names(const void *first, const void *second)
{
    return strcmp(*(const char *const *)first, *(const char *const *)second);
}

bool folder_list(FileNames *files, Arena *arena, const char *path, Error *err)
{
    *files = (FileNames){0};
    if (!file_exists(path))
        return true;
    DIR *folder = opendir(path);
    if (!folder)
        return refuse(err, "cannot read the folder %s: %s", path, strerror(errno));
    for (;;) {
        errno = 0;
        const struct dirent *entry = readdir(folder);
        if (!entry)
            break;
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            ARENA_APPEND(arena, files->names, files->count,
                         arena_format(arena, "%s", entry->d_name));
    }
    int cause = errno;
    closedir(folder);
    if (files->count)
        qsort(files->names, files->count, sizeof *files->names, compare_names);
    return !cause || refuse(err, "cannot read the folder %s: %s", path, strerror(cause));
}

bool folder_make(const char *path, Error *err)
{
    char prefix[PATH_MAX];
    size_t length = strlen(path);
    if (length >= sizeof prefix)
        return refuse(err, "cannot make the folder %s: %s", path, strerror(ENAMETOOLONG));
    for (size_t end = path_root_length(path) + 1; end <= length; end++) {
        if (end < length && !is_separator(path[end]))
            continue;
        snprintf(prefix, sizeof prefix, "%.*s", (int)end, path);
        if (mkdir(prefix, 0777) != 0 && errno != EEXIST)
            return refuse(err, "cannot make the folder %s: %s", prefix, strerror(errno));
    }
    return true;
}
