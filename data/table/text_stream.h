/* A table's file as UTF-8 with "\n" for every line end, whatever its compression and encoding. */
#pragma once

#include "data/table/byte_stream.h"

enum { MAX_ROW_BYTES = 256 << 20 };

typedef struct TextStream {
    char *start, *end; /* what is decoded and not yet taken; a zero may be put at `end` */
    int64_t line;      /* of `start`, from 1 */
    bool is_exhausted; /* nothing will follow `end` */

    const char *path, *encoding;
    ByteStream *bytes;
    struct Decoder *decoder; /* NULL for UTF-8 */
    char *buffer;
    size_t capacity;
    bool follows_return; /* the last character was a carriage return */
} TextStream;

/* `encoding` may be NULL. Errors do not name the file. The stream must start zeroed, and be closed
 * even after a failure. */
bool text_stream_open(TextStream *stream, const char *path, const char *encoding, Error *err);
bool text_stream_rewind(TextStream *stream, Error *err);
void text_stream_close(TextStream *stream);
#define ScopedTextStream __attribute__((cleanup(text_stream_close))) TextStream

/* Adds to what is held, which may move. Refuses to hold more than a row may have. */
bool text_stream_fill(TextStream *stream, Error *err);

/* Lends the next line, which the caller may overwrite, with a zero in place of its end. `*text` is
 * NULL after the last. */
bool text_stream_line(char **text, size_t *size, TextStream *stream, Error *err);

/* Refuses what is not UTF-8, or has a zero. */
bool text_check(Bytes text, Error *err);

/* Turns CRLF and CR into LF in place, and returns the new size. */
size_t text_unify_line_ends(char *text, size_t size);
