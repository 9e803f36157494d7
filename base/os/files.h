#pragma once

#include "base/arena.h"
#include "base/error.h"

#include <limits.h>
#include <stdio.h>
#include <sys/types.h>

/* A path by value. One that was too long stays too long for the system to accept. */
typedef struct PathText {
    char text[PATH_MAX + 1];
} PathText;

/* "folder/name", by value or in an arena. */
PathText folder_path(const char *folder, const char *name);
const char *folder_file(Arena *arena, const char *folder, const char *name);

/* The length of "/", and on Windows of "C:/" or "//server/share/"; 0 for a relative path. */
int path_root_length(const char *path);
/* A copy in which every separator is a slash. */
char *path_with_slashes(Arena *arena, const char *path);

/* What follows the last separator; and that from its last dot on, or "". */
const char *path_name(const char *path);
const char *path_suffix(const char *path);
bool path_is_folder(const char *path);

/* A regular file's bytes, read-only. An empty file has a size of 0 and may have no address. */
typedef struct MappedFile {
    const uint8_t *bytes;
    size_t size;
} MappedFile;

/* Failure is ERROR_INPUT, and names the path. */
bool file_map(MappedFile *file, const char *path, Error *err);
/* Reads the file through first, so that a bad disk is an error here and not a SIGBUS later. */
bool file_map_whole(MappedFile *file, const char *path, Error *err);
void file_unmap(MappedFile *file);
/* A local one that is unmapped when its scope ends. It must start zeroed. */
#define ScopedFile __attribute__((cleanup(file_unmap))) MappedFile

/* A copy of the file, up to any zero byte. */
bool file_read_text(char **text, Arena *arena, const char *path, Error *err);

/* False only if there is surely no such file. A broken link counts, as does a file that an I/O
 * error or a permission may hide: whoever opens it then reports the cause. */
bool file_exists(const char *path);
bool folder_has(const char *folder, const char *name);

/* read(), repeated if a signal interrupts it. */
ssize_t file_read(int descriptor, void *buffer, size_t bytes);

/* The XXH3-64 of a file; 0 if it cannot be read. */
uint64_t file_fingerprint(const char *path);

typedef struct Bytes {
    const void *data;
    size_t size;
} Bytes;

/* Makes `path` hold the contents, durably. Whatever interrupts this, the old file or the whole new
 * one remains. */
bool file_replace(const char *path, Bytes contents, Error *err);
/* The same for contents that come in pieces. Where `fill` fails, errno has the cause. */
bool file_replace_by(const char *path, bool (*fill)(FILE *file, void *context), void *context,
                     Error *err);

/* Makes a file where there is none. A failure leaves nothing behind. */
bool file_create(const char *path, Bytes contents, Error *err);

typedef struct FileNames {
    const char **names;
    int count;
} FileNames;

/* Sorted by their bytes, and without "." and "..". A folder that does not exist has none. */
bool folder_list(FileNames *files, Arena *arena, const char *path, Error *err);

/* Makes the folder and its parents; one that exists is fine. */
bool folder_make(const char *path, Error *err);
