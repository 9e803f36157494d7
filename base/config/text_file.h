/* Small files of text that people edit, and so save in their editors' ways. */
#pragma once

#include "base/json.h"
#include "base/os/files.h"

enum { TEXT_FILE_MAX_MIB = 128 };

/* The text after its byte-order mark, if it has one. */
Bytes utf8_without_mark(Bytes text);

/* A copy without a byte-order mark. An empty file is refused. */
bool text_file_read(Bytes *text, Arena *arena, const char *path, Error *err);

/* The JSON object that the file must hold, or NULL on failure. `text` is optional. */
bool text_file_read_object(json_t **value, Bytes *text, Arena *arena, const char *path, Error *err);

/* The same for a file whose integers may pass 64 bits, as Python's do. Those become reals, and a
 * real with a whole value becomes an integer. */
bool text_file_read_large_integers(json_t **value, Arena *arena, const char *path, Error *err);
