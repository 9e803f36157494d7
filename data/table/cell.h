/* One value of a table's row. */
#pragma once

#include "base/os/files.h"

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

/* Text without the white space around it, as a label or a path is meant. No zero need follow. */
Bytes cell_trimmed(Cell cell);

/* A zero must follow the text. It is missing if it is blank or NaN. */
Cell cell_of_text(Bytes text);

/* The same for a string of JSON or Parquet, whose line ends it rewrites. Refuses a zero within it.
 */
bool cell_of_string(Cell *cell, char *text, size_t size, Error *err);
