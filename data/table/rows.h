/* The labelled rows of a split's tables. This is what the sources of `format: table` share: each
 * reads only its own input columns. */
#pragma once

#include "data/sources/source.h"
#include "data/table/table.h"

/* A row that is a sample. It is lent until the visitor returns. */
typedef struct InputRow {
    int64_t index;     /* among the split's samples */
    const Cell *cells; /* of the visitor's columns */
    Texts names;       /* of those columns */
    const char *path;  /* of the table */
    Table *table;      /* for table_number */
    int64_t line;
} InputRow;

typedef struct RowVisitor {
    Texts columns; /* with none, every column that data.columns does not name */
    /* The caller puts the recipe's key, the file and the line before an error. */
    bool (*visit)(const InputRow *row, void *context, Error *err);
    void *context;
    /* Optional. Comes before `visit`, and lends what equal inputs have in common where their cells
     * may differ; or nothing, to leave the row out. */
    bool (*admit)(Bytes *identity, const InputRow *row, void *context, Error *err);
} RowVisitor;

/* How the recipe says that its tables are written. It names no column. */
TableRequest rows_table_request(const DataSettings *settings);

/* Sets all of `samples` but their shape, stats and state, and visits each sample's row in order.
 * Rows without a label are skipped, and counted in a note. Equal texts or images join one group. */
bool rows_read(Samples *samples, const OpenArgs *args, RowVisitor visitor, Error *err);

/* Visits the same rows again, as to fill a cache. */
bool rows_revisit(const Samples *samples, RowVisitor visitor, Error *err);

/* A Source.name_of: "train.csv:17". */
const char *rows_name_of(Arena *arena, const Samples *samples, int64_t index);

/* Puts the recipe's key for these samples before the message, and returns false. */
bool rows_fail(const Samples *samples, Error *err);

/* For samples_close. */
void rows_release(struct RowIndex *index);
