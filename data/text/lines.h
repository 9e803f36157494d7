/* The text of plain or gzipped files, a line at a time, in memory that does not grow with them. */
#pragma once

#include "base/files.h"

enum { MAX_LINE_BYTES = 256 << 20 };

typedef struct TextFiles {
    const char *const *paths;
    int count;
    const char *field; /* of JSON Lines, that holds the text; NULL for plain text */
} TextFiles;

typedef struct Line {
    /* Valid UTF-8 that is not all white space, without a byte-order mark or its line end. Of JSON
     * Lines it is the field's value, which may hold line breaks. NULL after the last. */
    Bytes text;
    int file;
    int64_t number; /* in the file, from 1 */
} Line;

typedef struct Lines Lines;

/* `files` outlives the reader. */
bool lines_open(Lines **lines, const TextFiles *files, Error *err);
/* Lends the next line until the next call. Errors are ERROR_INPUT, and name the file and line. */
bool lines_next(Line *line, Lines *lines, Error *err);
/* May be called with NULL. */
void lines_close(Lines *lines);
