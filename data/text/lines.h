/* The text of plain or gzipped files, a line at a time, in memory that does not grow with them. */
#pragma once

#include "base/os/files.h"

enum { MAX_LINE_BYTES = 256 << 20 };

typedef struct HeldText HeldText;

typedef struct TextFiles {
    const char *const *paths;
    int count;
    const char *field;    /* of JSON Lines, that holds the text; NULL for plain text */
    bool is_plain_stream; /* its lines are joined again, so the blank ones are given too */
    const HeldText *held; /* what training leaves out, or NULL; see held_text_divide */
} TextFiles;

typedef struct Line {
    /* Valid UTF-8, without a byte-order mark or its line end. Of JSON Lines it is the field's
     * value, which may hold line breaks. NULL after the last. */
    Bytes text;
    int file;
    int64_t number; /* in the file, from 1 */
    int64_t offset; /* the bytes of all lines given before it, and one for the end of each */
    bool is_blank;  /* it is empty or all white space, which only a plain stream gives */
} Line;

typedef struct Lines Lines;

/* `files` outlives the reader. */
bool lines_open(Lines **lines, const TextFiles *files, Error *err);
/* Lends the next line until the next call. Errors are ERROR_INPUT, and name the file and line. */
bool lines_next(Line *line, Lines *lines, Error *err);
/* How many records so far had no text. */
int64_t lines_skipped_records(const Lines *lines);
/* May be called with NULL. */
void lines_close(Lines *lines);
