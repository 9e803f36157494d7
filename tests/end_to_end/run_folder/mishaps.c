/* Preloaded into the binary, to make one of its calls go wrong. Calls count from 1.
 *
 *   KILL_AT_WRITE=N  SIGKILL just before the Nth call that changes a file
 *   FAIL_AT_READ=N   EIO from the Nth call that looks at a file under $FAIL_UNDER
 *   FAIL_AT_MALLOC=N no memory from the Nth allocation on
 *
 * When the mishap happens, the line "mishap" is printed. */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))

static bool is_due(const char *variable, atomic_int *calls)
{
    const char *setting = getenv(variable);
    if (!setting || ++*calls != strtol(setting, NULL, 10))
        return false;
    return write(STDERR_FILENO, "mishap\n", strlen("mishap\n")) > 0;
}

static void before_write(void)
{
    static atomic_int calls;
    if (is_due("KILL_AT_WRITE", &calls))
        raise(SIGKILL);
}

#define WRITER(type, name, parameters, arguments) \
    type name parameters                          \
    {                                             \
        before_write();                           \
        return REAL(name) arguments;              \
    }

/* clang-format off */
WRITER(int, rename, (const char *from, const char *to), (from, to))
WRITER(int, renameat, (int a, const char *from, int b, const char *to), (a, from, b, to))
WRITER(int, unlink, (const char *path), (path))
WRITER(int, ftruncate, (int file, off_t size), (file, size))
WRITER(int, fflush, (FILE *file), (file))
WRITER(ssize_t, pwrite, (int file, const void *data, size_t size, off_t at), (file, data, size, at))
/* clang-format on */

/* A killed process loses nothing that it has written, so tests need not wait for the disk. */
int fsync(int file)
{
    (void)file;
    before_write();
    return 0;
}

static bool path_fails(const char *path)
{
    static atomic_int calls;
    const char *under = getenv("FAIL_UNDER");
    if (!under || (strstr(path, under) != path && strstr(path, "/proc/self/fd/") != path))
        return false;
    if (!is_due("FAIL_AT_READ", &calls))
        return false;
    errno = EIO;
    return true;
}

static bool descriptor_fails(int file)
{
    char link[32];
    char path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    return readlink(link, path, sizeof path - 1) > 0 && path_fails(path);
}

#define READER(type, name, parameters, arguments, fails, failure) \
    type name parameters                                          \
    {                                                             \
        return (fails) ? (failure) : REAL(name) arguments;        \
    }

/* clang-format off */
READER(int, access, (const char *path, int mode), (path, mode), path_fails(path), -1)
READER(int, stat, (const char *path, struct stat *out), (path, out), path_fails(path), -1)
READER(int, lstat, (const char *path, struct stat *out), (path, out), path_fails(path), -1)
READER(DIR *, opendir, (const char *path), (path), path_fails(path), NULL)
READER(struct dirent *, readdir, (DIR *at), (at), descriptor_fails(dirfd(at)), NULL)
READER(ssize_t, read, (int file, void *out, size_t n), (file, out, n), descriptor_fails(file), -1)
/* clang-format on */

int open(const char *path, int flags, ...)
{
    va_list rest;
    va_start(rest, flags);
    mode_t mode = flags & O_CREAT ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    if ((flags & O_ACCMODE) == O_RDONLY && path_fails(path))
        return -1;
    return REAL(open)(path, flags, mode);
}

static bool memory_fails(void)
{
    static atomic_int calls;
    static atomic_bool exhausted;
    if (is_due("FAIL_AT_MALLOC", &calls))
        exhausted = true;
    if (exhausted)
        errno = ENOMEM;
    return exhausted;
}

/* dlsym itself allocates. */
void *libc_malloc(size_t size) __asm__("__libc_malloc");
void *libc_calloc(size_t count, size_t size) __asm__("__libc_calloc");

void *malloc(size_t size)
{
    return memory_fails() ? NULL : libc_malloc(size);
}

void *calloc(size_t count, size_t size)
{
    return memory_fails() ? NULL : libc_calloc(count, size);
}
