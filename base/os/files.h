#pragma once

#include "base/arena.h"
#include "base/error.h"

#include <stdio.h>
#include <sys/types.h>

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

/* False only if there is surely no such file. A broken link counts, as does a file that an I/O
 * error or a permission may hide: whoever opens it then reports the cause. */
bool file_exists(const char *path);
bool file_exists_in(const char *folder, const char *name);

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

/* In no order, and without "." and "..". A folder that does not exist has none. */
bool folder_list(FileNames *files, Arena *arena, const char *path, Error *err);

/* Makes the folder and its parents; one that exists is fine. */
bool folder_make(const char *path, Error *err);
