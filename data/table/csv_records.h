/* Splits the lines of a CSV or TSV file into cells, in a given dialect. */
#pragma once

#include "data/table/format.h"

#include <csv.h>

typedef struct CsvDialect {
    char delimiter;
    bool has_quoting;
    bool is_padded; /* the spaces around a cell are no part of it */
} CsvDialect;

typedef struct CsvRecords {
    TextStream *stream;
    CsvDialect dialect;

    /* The last record, until the next is read. A zero follows each cell. */
    Bytes *cells;
    int count;         /* 0 after the last record */
    int64_t line;      /* where it starts, or where reading failed */
    bool is_malformed; /* reading failed for its quotes or its width, and may go on */

    struct csv_parser parser;
    bool is_complete;
    char *unquoted; /* the cells that the parser gave, one after another */
    size_t unquoted_size, unquoted_capacity;
} CsvRecords;

/* `records` must start zeroed, and may be started again. */
void csv_records_start(CsvRecords *records, TextStream *stream, CsvDialect dialect);
void csv_records_free(CsvRecords *records);

/* Reads the next record that has anything in it. */
bool csv_records_next(CsvRecords *records, Error *err);

/* How many cells the record has, up to the last that is not blank. */
int csv_records_extent(const CsvRecords *records);
