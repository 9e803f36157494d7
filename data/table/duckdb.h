/* Queries about one Parquet file, by DuckDB's C API. Debian lacks the library, so it is
 * opened at run time, and the few types of its stable ABI are declared here. */
#pragma once

#include "base/os/files.h"

#define DUCKDB_VARIABLE "LOCKSTEP_DUCKDB"

/* In a query, the file as a table. Its columns are #1, #2 and so on. */
#define DUCKDB_FILE "read_parquet($1, hive_partitioning = false)"

typedef enum DuckType {
    DUCK_BLOB = 18,
    DUCK_LIST = 24,
    DUCK_STRUCT = 25,
    DUCK_MAP = 26,
    DUCK_ARRAY = 33,
} DuckType;

typedef struct Duck Duck;

/* One column of a chunk of rows: strings, blobs, or lists of strings. */
typedef struct DuckVector {
    const void *data;
    const uint64_t *validity; /* NULL if no value is null */
    void *handle;
} DuckVector;

/* `*duck` must be closed even after a failure. */
bool duck_open(Duck **duck, const char *path, Error *err);
void duck_close(Duck *duck);

/* Starts a query, whose $1 is the file, and ends the last. Its rows are streamed. */
bool duck_query(Duck *duck, const char *sql, Error *err);
int duck_column_count(Duck *duck);
const char *duck_column_name(Duck *duck, int column);
DuckType duck_column_type(Duck *duck, int column);
/* Of a column of lists. */
DuckType duck_item_type(Duck *duck, int column);

/* Lends the next chunk until the next call. It has no rows at the end. */
bool duck_fetch(int64_t *rows, Duck *duck, Error *err);
DuckVector duck_vector(Duck *duck, int column);

bool duck_is_null(DuckVector vector, int64_t row);
Bytes duck_bytes(DuckVector vector, int64_t row);
/* The rows of `*items` that a list holds. */
Range duck_list(DuckVector *items, DuckVector vector, int64_t row);
