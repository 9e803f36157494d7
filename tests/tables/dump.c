/* Prints what the reader makes of a table, as JSON Lines: its columns and class names, then each
 * row's line and cells. Bytes are {"hex": ...}.
 *
 * dump_table FILE [COLUMN | others | numbers | count | KEY=VALUE]...
 *
 * `numbers` prints the cells that are numbers as such, and `count` only how many rows there were.
 * The keys are those of the recipe. */
#include "base/json.h"
#include "data/table/table.h"

#include <string.h>

typedef struct Options {
    TableRequest request;
    bool has_numbers, only_counts;
} Options;

static Options parse_options(Arena *arena, char **words)
{
    Options options = {0};
    TableRequest *request = &options.request;
    for (const char *word; (word = *words); words++) {
        const char *value = strchr(word, '=') ? strchr(word, '=') + 1 : "";
        if (strcmp(word, "others") == 0)
            request->wants_other_columns = true;
        else if (strcmp(word, "numbers") == 0)
            options.has_numbers = true;
        else if (strcmp(word, "count") == 0)
            options.only_counts = true;
        else if (strncmp(word, "delimiter=", 10) == 0)
            request->delimiter = value;
        else if (strncmp(word, "encoding=", 9) == 0)
            request->encoding = value;
        else if (strncmp(word, "header=", 7) == 0)
            request->header = strcmp(value, "present") == 0 ? HEADER_PRESENT : HEADER_ABSENT;
        else if (strncmp(word, "quoting=", 8) == 0)
            request->quoting = strcmp(value, "csv") == 0 ? QUOTING_CSV : QUOTING_NONE;
        else if (strncmp(word, "decimal=", 8) == 0)
            request->decimal = strcmp(value, "point") == 0 ? DECIMAL_POINT : DECIMAL_COMMA;
        else
            ARENA_APPEND(arena, request->columns.values, request->columns.count, word);
    }
    return options;
}

static void print_line(json_t *value)
{
    json_dumpf(value, stdout, 0);
    putchar('\n');
    json_decref(value);
}

static json_t *texts_json(Texts texts)
{
    json_t *list = json_array();
    for (int i = 0; i < texts.count; i++)
        json_array_append_new(list, json_string(texts.values[i]));
    return list;
}

static json_t *cell_json(Cell cell)
{
    if (cell.kind == CELL_MISSING)
        return json_null();
    if (cell.kind == CELL_TEXT)
        return json_stringn(cell.value.data, strlen(cell.value.data));
    if (cell.kind == CELL_LIST) {
        json_t *list = json_array();
        for (int i = 0; i < cell.count; i++)
            json_array_append_new(list, cell_json(cell.items[i]));
        return list;
    }
    ScratchArena arena = {0};
    char *hex = arena_allocate(&arena, 2 * cell.value.size + 1);
    for (size_t i = 0; i < cell.value.size; i++)
        snprintf(hex + 2 * i, 3, "%02x", ((const uint8_t *)cell.value.data)[i]);
    return json_pack("{ss}", "hex", hex);
}

static bool print_row(TableRow row, Table *table, const Options *options, Error *err)
{
    json_auto_t *cells = options->only_counts ? NULL : json_array();
    for (int i = 0; i < table_columns(table).count; i++) {
        bool is_number = false;
        double value;
        if (options->has_numbers)
            is_number = table_plain_number(&value, table, &row.cells[i]);
        if (options->has_numbers && !is_number &&
            !table_number(&is_number, &value, table, row.cells[i], err))
            return fail_within(err, "line %d", (int)row.line);
        if (cells)
            json_array_append_new(cells, is_number ? json_real(value) : cell_json(row.cells[i]));
    }
    if (cells)
        print_line(json_pack("[IO]", (json_int_t)row.line, cells));
    return true;
}

static bool print_table(Table *table, const Options *options, Error *err)
{
    json_t *classes = json_array();
    for (int i = 0; i < table_columns(table).count; i++)
        json_array_append_new(classes, texts_json(table_class_names(table, i)));
    print_line(json_pack("[oo]", texts_json(table_columns(table)), classes));
    for (json_int_t count = 0;; count++) {
        TableRow row;
        if (!table_next(&row, table, err))
            return false;
        if (!row.cells && options->only_counts)
            print_line(json_pack("[I[]]", count));
        if (!row.cells)
            return true;
        if (!print_row(row, table, options, err))
            return false;
    }
}

int main(int count, char **words)
{
    if (count < 2)
        return 1;
    ScratchArena arena = {0};
    Options options = parse_options(&arena, words + 2);
    Table *table;
    Error err;
    bool is_read =
        table_open(&table, words[1], &options.request, &err) && print_table(table, &options, &err);
    table_close(table);
    if (is_read)
        return 0;
    error_report(&err);
    return err.kind == ERROR_INPUT ? 2 : 1;
}
