/* One value of a table's row. */
#pragma once

#include "base/os/files.h"

#include <string.h>

typedef enum CellKind {
    CELL_MISSING, /* empty, null or NaN */
    CELL_TEXT,    /* also a number or a boolean, as its format would write it in a CSV file */
    CELL_BYTES,   /* such as an image file that Parquet holds */
    CELL_LIST,
} CellKind;

typedef struct Cell {
    CellKind kind;
    /* Text is valid UTF-8 with "\n" for any line end, and a zero follows it. It keeps its spaces.
     */
    Bytes value;
    int count; /* of a list's items */
    const struct Cell *items;
} Cell;

static inline bool is_visible_ascii(char character)
{
    return character > ' ' && character <= '~';
}

static inline bool is_ascii_letter(char character)
{
    return (character | ' ') >= 'a' && (character | ' ') <= 'z';
}

/* Unlike tolower, it makes no call. */
static inline char ascii_lower(char character)
{
    return (char)(is_ascii_letter(character) ? character | ' ' : character);
}

Bytes text_trimmed_slowly(Bytes text);

/* Text without the white space around it, as a label or a path is meant. No zero need follow. */
static inline Bytes text_trimmed(Bytes text)
{
    const char *start = text.data;
    bool is_trim = text.size && is_visible_ascii(*start) && is_visible_ascii(start[text.size - 1]);
    return is_trim ? text : text_trimmed_slowly(text);
}

static inline Bytes cell_trimmed(Cell cell)
{
    return text_trimmed(cell.value);
}

/* A zero must follow the text. It is missing if it is blank or NaN. */
static inline void cell_set_text(Cell *cell, Bytes text)
{
    Bytes word = text_trimmed(text);
    bool is_nan = word.size == 3 && (!memcmp(word.data, "NaN", 3) || !memcmp(word.data, "nan", 3));
    bool is_missing = word.size == 0 || is_nan;
    cell->kind = is_missing ? CELL_MISSING : CELL_TEXT;
    cell->value.data = is_missing ? "" : text.data;
    cell->value.size = is_missing ? 0 : text.size;
    cell->count = 0;
}

/* The same for a string of JSON or Parquet, whose line ends it rewrites. Refuses a zero within it.
 */
bool cell_set_string(Cell *cell, char *text, size_t size, Error *err);
