#include "base/magic.h"
#include "base/memory.h"
#include "base/os/extensions.h"
#include "data/table/format.h"
#include "data/text/utf8.h"

#include <inttypes.h>
#include <stdlib.h>

#define COMPRESSED "?(.@(gz|zst|zstd|xz|bz2|zip))"

bool path_is_table(const char *path)
{
    return glob_matches_any_case("*.@(@(csv|tsv|tab|json|jsonl|ndjson)" COMPRESSED "|parquet|pq)",
                                 path);
}

static bool fail_at_line(const Table *table, Error *err)
{
    utf8_mend(err->message);
    if (table->line)
        return fail_within(err, "%s:%" PRId64, table->path, table->line);
    return fail_within(err, "%s", table->path);
}

bool table_fail_in_column(const Table *table, int column, Error *err)
{
    return fail_within(err, "column %s", word_quoted(table->columns.values[column]).text);
}

/* Names mislead, and a zip archive's says nothing, so the first characters count too. */
static bool is_json(const Table *table)
{
    const char *at = table->stream.start;
    *table->stream.end = 0;
    at += strspn(at, " \t\n[");
    bool starts_record = *at == '{' && at[1 + strspn(at + 1, " \t\n")] == '"';
    return starts_record || glob_matches_any_case("*.@(json|jsonl|ndjson)" COMPRESSED, table->path);
}

static bool open_format(Table *table, Error *err)
{
    if (file_starts_with(table->path, PARQUET_MAGIC))
        table->format = &parquet_table_format;
    else if (text_stream_open(&table->stream, table->path, table->request->encoding, err))
        table->format = is_json(table) ? &json_table_format : &csv_table_format;
    else
        return false;
    return table->format->open(table, err);
}

bool table_open(Table **table, const char *path, const TableRequest *request, Error *err)
{
    Table *opened = MEMORY_NEW(Table);
    opened->path = arena_format(&opened->arena, "%s", path);
    opened->request = request;
    *table = NULL;
    if (!open_format(opened, err)) {
        fail_at_line(opened, err);
        table_close(opened);
        return false;
    }
    *table = opened;
    return true;
}

void table_close(Table *table)
{
    if (!table)
        return;
    if (table->state)
        table->format->close(table);
    text_stream_close(&table->stream);
    arena_free(&table->arena);
    free(table);
}

Texts table_columns(const Table *table)
{
    return table->columns;
}

Texts table_class_names(const Table *table, int column)
{
    return table->class_names[column];
}

bool table_next(TableRow *row, Table *table, Error *err)
{
    *row = (TableRow){0};
    bool has_row;
    if (!table->format->next(&has_row, table, err))
        return fail_at_line(table, err);
    if (has_row)
        *row = (TableRow){table->cells, table->line};
    return true;
}
