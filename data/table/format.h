/* What the readers of each format share with table.c. */
#pragma once

#include "data/table/table.h"
#include "data/table/text_stream.h"

enum { MAX_TABLE_COLUMNS = 100000 };

/* Errors need not name the file. They set Table.line if they concern one. */
typedef struct TableFormat {
    /* Sets Table.state, and calls table_choose_columns. */
    bool (*open)(Table *table, Error *err);
    /* Fills Table.cells and sets Table.line. */
    bool (*next)(bool *has_row, Table *table, Error *err);
    void (*close)(Table *table); /* also after `open` has failed */
} TableFormat;

extern const TableFormat csv_table_format, json_table_format, parquet_table_format;

struct Table {
    const char *path;
    const TableRequest *request;
    const TableFormat *format;
    void *state;
    Arena arena;
    TextStream stream; /* of the formats that are text */
    int64_t line;

    Texts names; /* of all the file's columns */

    /* One of each for each chosen column. */
    Texts columns;
    int *positions; /* among the file's columns */
    Cell *cells;
    Texts *class_names;

    char delimiter;      /* 0 unless the file is CSV or TSV */
    DecimalMark decimal; /* what the file's numbers show, once `has_surveyed_numbers` */
    bool has_surveyed_numbers;
};

/* Finds the request's columns among the file's. A column with no name has "". */
bool table_choose_columns(Table *table, Texts names, Error *err);

/* Puts the name of a chosen column before the message, and returns false. */
bool table_fail_in_column(const Table *table, int column, Error *err);

/* The number that a request's column is, or -1 if it is a name. */
int column_number(const char *column);

/* Looks names up whatever their case and spacing. */
typedef struct NameIndex {
    struct NameEntry *entries;
    int count;
} NameIndex;

NameIndex name_index_new(Arena *arena, Texts names);
bool name_index_has(NameIndex index, const char *name);
