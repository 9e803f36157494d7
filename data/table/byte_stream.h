/* The bytes of a file that is plain, compressed, or alone in a zip archive. Its contents tell
 * which. */
#pragma once

#include "base/os/files.h"

/* With the first byte of a page's header, since a column may be called PAR1. */
#define PARQUET_MAGIC "PAR1\x15"

/* Of the file as it is stored. False if it cannot be read. */
bool file_starts_with(const char *path, const char *magic);

typedef struct ByteStream ByteStream;

/* Errors are ERROR_INPUT, and do not name the file. */
bool byte_stream_open(ByteStream **stream, const char *path, Error *err);
/* Gives fewer bytes than `capacity` only at the end. */
bool byte_stream_read(size_t *size, ByteStream *stream, void *buffer, size_t capacity, Error *err);
/* May be called with NULL. */
void byte_stream_close(ByteStream *stream);
