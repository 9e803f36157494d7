/* The rows of one table, one at a time, in memory that does not grow with the file: CSV, TSV, JSON
 * Lines, a JSON array or Parquet. Every format gives the same cells for the same table. */
#pragma once

#include "base/config/settings.h"
#include "data/table/cell.h"

typedef enum TableHeader { HEADER_AUTO, HEADER_PRESENT, HEADER_ABSENT } TableHeader;
typedef enum TableQuoting { QUOTING_AUTO, QUOTING_CSV, QUOTING_NONE } TableQuoting;
typedef enum DecimalMark { DECIMAL_AUTO, DECIMAL_POINT, DECIMAL_COMMA } DecimalMark;

typedef struct TableRequest {
    /* Each is a name, in any case and spacing, or else a number from 0. With HEADER_AUTO, a file
     * has no header if all are numbers. They also tell the header from a title above it. */
    Texts columns;
    bool wants_other_columns; /* after those, in the file's order; never pandas' index */
    bool wants_only_names;    /* no row is read, and `columns` are names that the file may have */
    bool keeps_json;          /* a nested value is a CELL_LIST with no items, whose text is JSON */
    TableHeader header;
    const char *delimiter; /* data.delimiter; NULL to infer it */
    const char *encoding;  /* data.encoding; NULL for UTF-8, or what a byte-order mark says */
    TableQuoting quoting;  /* data.quoting */
    DecimalMark decimal;   /* data.decimal */
} TableRequest;

typedef struct TableRow {
    const Cell *cells; /* one for each of table_columns; NULL after the last row */
    int64_t line;      /* from 1: where the row starts, or its number in a format without lines */
} TableRow;

typedef struct Table Table;

/* Errors are ERROR_INPUT, and start with the file and line: "train.csv:17: ". A column that the
 * file lacks is refused, with those that it has. `request` outlives the table. */
bool table_open(Table **table, const char *path, const TableRequest *request, Error *err);
/* May be called with NULL. */
void table_close(Table *table);

/* The names of a row's cells, as the file spells them; without a header, their numbers. */
Texts table_columns(const Table *table);

/* Lends the next row until the next call. Empty rows are passed over. */
bool table_next(TableRow *row, Table *table, Error *err);

/* Whether a cell is a number as this table writes them, which may be with a decimal comma. Sets
 * `*is_number`, and fails only where the file leaves the value in doubt, as "1,234" may. The
 * caller names the place. */
bool table_number(bool *is_number, double *value, Table *table, Cell cell, Error *err);
/* A shortcut for most numbers, such as -12.5, which gives the same value. After false, the cell may
 * still be a number. */
bool table_plain_number(double *value, const Table *table, const Cell *cell);

/* What the file itself calls a column's labels 0, 1, ..., as Hugging Face's Parquet files do. */
Texts table_class_names(const Table *table, int column);

/* Whether the name is a table's: "a.csv", "b.JSONL.gz". */
bool path_is_table(const char *path);
