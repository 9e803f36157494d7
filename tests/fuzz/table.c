/* A table's file, the columns to read with a bar between, and then the keys of its dialect. */
#include "data/table/table.h"
#include "base/os/extensions.h"
#include "data/table/duckdb.h"
#include "data/text/utf8.h"
#include "tests/fuzz/fuzz.h"

#include <assert.h>
#include <dlfcn.h>
#include <math.h>
#include <stdlib.h>

enum {
    PART_FILE,
    PART_COLUMNS,
    PART_HEADER,
    PART_QUOTING,
    PART_DECIMAL,
    PART_ENCODING,
    PART_DELIMITER
};

static void check_cell(Cell cell)
{
    for (int i = 0; cell.kind == CELL_LIST && i < cell.count; i++)
        check_cell(cell.items[i]);
    if (cell.kind != CELL_TEXT)
        return;
    assert(strlen(cell.value.data) == cell.value.size && !strchr(cell.value.data, '\r'));
    assert(utf8_valid_bytes(cell.value) == cell.value.size && cell_trimmed(cell).size);
}

static bool read_rows(Table *table, Error *err)
{
    for (int64_t line = 0;;) {
        TableRow row;
        if (!table_next(&row, table, err))
            return false;
        if (!row.cells)
            return true;
        assert(row.line > line);
        line = row.line;
        for (int i = 0; i < table_columns(table).count; i++) {
            check_cell(row.cells[i]);
            bool is_number;
            double value, shortcut;
            bool is_plain = table_plain_number(&shortcut, table, &row.cells[i]);
            if (!table_number(&is_number, &value, table, row.cells[i], err))
                return false;
            assert(!is_number || isfinite(value));
            assert(!is_plain || (is_number && shortcut == value));
        }
    }
}

/* NULL for an empty part. */
static char *text_of(Arena *arena, Bytes part)
{
    return part.size ? arena_format(arena, "%.*s", (int)part.size, (const char *)part.data) : NULL;
}

static bool run(const Bytes parts[], Arena *arena, Error *err)
{
    static const char *const encodings[] = {NULL, "cp1252", "utf-16le", "shift_jis"};
    TableRequest request = {
        .wants_other_columns = true,
        .header = way_of(parts[PART_HEADER], 3),
        .quoting = way_of(parts[PART_QUOTING], 3),
        .decimal = way_of(parts[PART_DECIMAL], 3),
        .encoding = encodings[way_of(parts[PART_ENCODING], COUNT_OF(encodings))],
        .delimiter = text_of(arena, parts[PART_DELIMITER]),
    };
    for (char *rest = text_of(arena, parts[PART_COLUMNS]); rest;)
        ARENA_APPEND(arena, request.columns.values, request.columns.count,
                     string_split(&rest, "|"));
    scratch_put("table", parts[PART_FILE]);
    Table *table;
    bool is_read =
        table_open(&table, scratch_path(arena, "table"), &request, err) && read_rows(table, err);
    table_close(table);
    return is_read;
}

static void prepare(Arena *arena)
{
    (void)arena;
    Bytes zero = LITERAL("0");
    SOW(LITERAL("\xEF\xBB\xBFTitle\r\n,Text,label,\r\n0,\"a, \"\"b\"\"\r\nc\",1,\r\n,,,\r\n1,5\" "
                "é,NaN,\r\n"),
        LITERAL("text|label"));
    SOW(LITERAL("sep=;\na; b\n1.234; \"-2,5e3\"\n1 234,5; \u22121\n"), LITERAL("b"));
    SOW(LITERAL("\"open\t1\n\"a\" b\t2\n\"c\"\t3\n"), LITERAL("0|1"));
    SOW(LITERAL("\xFF\xFE"
                "a\0\t\0b\0\n\0\"\0x\0\"\0\t\0y\0"),
        LITERAL("a"));
    SOW(LITERAL("caf\xE9~1,234\n"), LITERAL("1"), LITERAL("2"), zero, LITERAL("2"), LITERAL("1"),
        LITERAL("~"));
    SOW(LITERAL(
            "{\"a\":\"x\\r\\n\\ud83d\\ude00\",\"b\":[1,null,true]}\n{\"c\":NaN,\"a\":-1.5e3}\n"),
        LITERAL("c"));
    SOW(LITERAL("[\n{\"a\":{\"bytes\":\"AP8=\",\"path\":null}},\n{\"a\":{\"path\":\"}\"}}\n]"),
        LITERAL("a"));
    SOW(LITERAL("\x28\xB5\x2F\xFD\0\x50\x41\0\0"
                "a,b\n1,2\n"),
        LITERAL("a"));
}

const Target table_target = {"table", prepare, run};

/* The product's connection may not write, so this opens its own. */
static Bytes parquet_of(Arena *arena, const char *rows, const char *options)
{
    const char *library = getenv(DUCKDB_VARIABLE);
    void *duck = library && *library ? dlopen(library, RTLD_NOW) : NULL;
    require(duck, &(Error){ERROR_RUN, "set " DUCKDB_VARIABLE " to DuckDB's library"});
    int (*open_database)(const char *, void **) = dlsym(duck, "duckdb_open");
    int (*connect_to)(void *, void **) = dlsym(duck, "duckdb_connect");
    int (*query)(void *, const char *, void *) = dlsym(duck, "duckdb_query");
    void (*disconnect)(void **) = dlsym(duck, "duckdb_disconnect");
    void (*close_database)(void **) = dlsym(duck, "duckdb_close");
    const char *path = scratch_path(arena, "seed.parquet");
    const char *sql = arena_format(arena, "COPY (SELECT %s FROM range(5) AS rows(i)) TO '%s' (%s)",
                                   rows, path, options);
    void *database = NULL, *connection = NULL;
    bool failed = open_database(NULL, &database) || connect_to(database, &connection) ||
                  query(connection, sql, NULL);
    require(!failed, &(Error){ERROR_RUN, "DuckDB could not write a seed"});
    disconnect(&connection);
    close_database(&database);
    return file_contents(arena, path);
}

static void prepare_parquet(Arena *arena)
{
    SOW(parquet_of(arena, "'text ' || i AS text, i % 2 AS label, nullif(i, 3) / 7 AS x",
                   "COMPRESSION uncompressed, KV_METADATA {huggingface: '{\"info\": {\"features\": "
                   "{\"label\": {\"names\": [\"no\", \"yes\"]}}}}'}"),
        LITERAL("text|label"));
    SOW(parquet_of(arena,
                   "['a', NULL, i::VARCHAR] AS tags, {bytes: 'ab'::BLOB, path: 'p'} AS image",
                   "COMPRESSION uncompressed"),
        LITERAL("tags|image"));
    SOW(parquet_of(arena, "repeat('é', i) AS text, i > 2 AS label", "COMPRESSION snappy"),
        LITERAL("0|1"));
}

const Target parquet_target = {"parquet", prepare_parquet, run};
