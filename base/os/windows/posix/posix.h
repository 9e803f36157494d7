/* The part of POSIX that Lockstep uses, where mingw lacks it or means something else by it. Every
 * file is compiled with this header first, and include/ has the headers that mingw lacks.
 *
 * This folder also replaces, under their own names, open, fopen, access, rename, unlink, remove,
 * rmdir, chdir, getcwd, dirname, isatty, qsort and _exit. So files are binary and may be renamed
 * while open, and paths are UTF-8, may be long, and come back with slashes. */
#pragma once

// NOLINTBEGIN(bugprone-reserved-identifier)
#define _FILE_OFFSET_BITS 64
#define _POSIX_THREAD_SAFE_FUNCTIONS 200112L
/* mingw's printf takes glibc's formats, on every version of Windows. */
#define __USE_MINGW_ANSI_STDIO 1
// NOLINTEND(bugprone-reserved-identifier)

#include "base/common.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#undef PRINTF_LIKE
#define PRINTF_LIKE(index) __attribute__((format(gnu_printf, index, (index) + 1)))

#undef PATH_MAX
#define PATH_MAX 4096
#define ESTALE 1116

enum { SIGHUP = 1, SIGBUS = 7, SIGKILL = 9, SIGUSR1 = 10, SIGPIPE = 13 };

#define O_CLOEXEC _O_NOINHERIT
#define O_NONBLOCK 0
#define O_DIRECTORY 0x1000000
#define O_NOFOLLOW 0x2000000
#define AT_FDCWD (-100)
#define AT_SYMLINK_NOFOLLOW 1
#define S_IFLNK 0xA000

/* mingw's has no inode numbers, and its times are whole seconds. */
#undef stat
#undef fstat
#define stat posix_stat
#define fstat posix_fstat
#define ino_t uint64_t

struct stat {
    dev_t st_dev;
    ino_t st_ino;
    mode_t st_mode;
    unsigned st_nlink;
    off_t st_size;
    struct timespec st_mtim;
};

int stat(const char *path, struct stat *status);
int lstat(const char *path, struct stat *status);
int fstat(int descriptor, struct stat *status);
int fstatat(int folder, const char *name, struct stat *status, int flags);
int faccessat(int folder, const char *name, int mode, int flags);

int openat(int folder, const char *name, int flags, ...);
ssize_t pread(int descriptor, void *buffer, size_t bytes, off_t offset);
ssize_t pwrite(int descriptor, const void *buffer, size_t bytes, off_t offset);
int fsync(int descriptor);
#undef ftruncate
#define ftruncate posix_ftruncate
int ftruncate(int descriptor, off_t size);

char *realpath(const char *path, char *resolved);
int renameat(int folder, const char *name, int new_folder, const char *new_name);
#define mkdir posix_mkdir
int mkdir(const char *path, mode_t mode);
char *mkdtemp(char *pattern);
/* A symbolic link takes a privilege. So this makes a hard link, or else moves the file. */
int symlink(const char *target, const char *link);

#undef P_tmpdir
#define P_tmpdir posix_temporary_folder()
const char *posix_temporary_folder(void);

/* mingw's write a byte at a time, so the lines of several ranks would mix. */
#define printf(...) posix_fprintf(stdout, __VA_ARGS__)
#define fprintf(...) posix_fprintf(__VA_ARGS__)
int posix_fprintf(FILE *file, const char *format, ...) PRINTF_LIKE(2);
int dprintf(int descriptor, const char *format, ...) PRINTF_LIKE(2);
#define putchar_unlocked putchar
ssize_t getline(char **line, size_t *room, FILE *file);
/* The text is there only after fclose. */
FILE *open_memstream(char **text, size_t *size);
#define fclose(file) posix_fclose(file)
int posix_fclose(FILE *file);

char *stpcpy(char *to, const char *from);
int gethostname(char *name, int room);
