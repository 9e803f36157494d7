/* Parquet files as tables. DuckDB turns each chosen column into text, bytes or lists of text. */
#include "data/table/duckdb.h"
#include "data/table/format.h"

#include <string.h>

/* An image is Hugging Face's struct, whose bytes and path are two columns of the query. */
typedef enum ColumnForm { FORM_TEXT, FORM_BYTES, FORM_LIST, FORM_IMAGE, FORM_JSON } ColumnForm;

typedef struct ParquetColumn {
    ColumnForm form;
    DuckVector vector, paths;
} ParquetColumn;

typedef struct Parquet {
    Duck *duck;
    ParquetColumn *columns;
    int64_t row, rows; /* the next of the chunk, and how many it has */
    Arena lent;        /* the chunk's text, with zeros after it */
} Parquet;

static bool is_nested(DuckType type)
{
    return type == DUCK_LIST || type == DUCK_STRUCT || type == DUCK_MAP || type == DUCK_ARRAY;
}

static bool find_form(ColumnForm *form, Duck *duck, int position, Error *err)
{
    DuckType type = duck_column_type(duck, position);
    *form = type == DUCK_BLOB     ? FORM_BYTES
            : type == DUCK_LIST   ? FORM_LIST
            : type == DUCK_STRUCT ? FORM_IMAGE
                                  : FORM_TEXT;
    DuckType inner = type == DUCK_LIST ? duck_item_type(duck, position) : type;
    if (*form != FORM_IMAGE && is_nested(inner))
        return refuse(err, "it nests lists or structs, and a cell is one value or a list of them");
    return true;
}

/* Columns are given by number, so that no text of the file's or the user's is in a query. */
static ShortText select_column(ColumnForm form, int position)
{
    int number = position + 1;
    if (form == FORM_IMAGE)
        return short_text("(#%d).bytes::BLOB, (#%d).path::VARCHAR", number, number);
    if (form == FORM_JSON)
        return short_text("to_json(#%d)::VARCHAR", number);
    return short_text("#%d::%s", number,
                      form == FORM_BYTES  ? "BLOB"
                      : form == FORM_LIST ? "VARCHAR[]"
                                          : "VARCHAR");
}

static bool check_image(Duck *duck, int position, Error *err)
{
    ScratchArena arena = {0};
    const char *sql = arena_format(&arena, "SELECT %s FROM " DUCKDB_FILE " LIMIT 0",
                                   select_column(FORM_IMAGE, position).text);
    return duck_query(duck, sql, err) ||
           refuse(err, "it is a struct, and the only one that is read is an image's {bytes, path}");
}

static bool choose_columns(Table *table, Error *err)
{
    Parquet *parquet = table->state;
    Duck *duck = parquet->duck;
    if (!duck_query(duck, "SELECT * FROM " DUCKDB_FILE " LIMIT 0", err))
        return false;
    Texts names = {duck_column_count(duck), NULL};
    names.values = ARENA_NEW(&table->arena, const char *, names.count);
    for (int i = 0; i < names.count; i++)
        names.values[i] = arena_format(&table->arena, "%s", duck_column_name(duck, i));
    if (!table_choose_columns(table, names, err))
        return false;
    ParquetColumn *columns = parquet->columns =
        ARENA_NEW(&table->arena, ParquetColumn, table->columns.count);
    for (int i = 0; i < table->columns.count; i++) {
        if (table->request->keeps_json && is_nested(duck_column_type(duck, table->positions[i])))
            columns[i].form = FORM_JSON;
        else if (!find_form(&columns[i].form, duck, table->positions[i], err))
            return table_fail_in_column(table, i, err);
    }
    for (int i = 0; i < table->columns.count; i++)
        if (columns[i].form == FORM_IMAGE && !check_image(duck, table->positions[i], err))
            return table_fail_in_column(table, i, err);
    return true;
}

/* Of a ClassLabel, or of a list of them in either of its spellings. */
static Texts class_names(Arena *arena, json_t *feature)
{
    json_t *item =
        json_is_array(feature) ? json_array_get(feature, 0) : json_object_get(feature, "feature");
    json_t *list = json_object_get(item ? item : feature, "names");
    Texts names = {(int)json_array_size(list),
                   ARENA_NEW(arena, const char *, json_array_size(list))};
    for (int i = 0; i < names.count; i++) {
        const char *name = json_string_value(json_array_get(list, i));
        if (!name)
            return (Texts){0};
        names.values[i] = arena_format(arena, "%s", name);
    }
    return names;
}

static bool read_class_names(Table *table, Error *err)
{
    Duck *duck = ((Parquet *)table->state)->duck;
    int64_t rows;
    if (!duck_query(duck, "SELECT value FROM parquet_kv_metadata($1) WHERE key = 'huggingface'",
                    err) ||
        !duck_fetch(&rows, duck, err))
        return false;
    if (rows == 0 || duck_is_null(duck_vector(duck, 0), 0))
        return true;
    Bytes text = duck_bytes(duck_vector(duck, 0), 0);
    json_auto_t *metadata = json_loadb(text.data, text.size, 0, NULL);
    json_t *features = json_object_get(json_object_get(metadata, "info"), "features");
    for (int i = 0; i < table->columns.count; i++)
        table->class_names[i] =
            class_names(&table->arena, json_object_get(features, table->columns.values[i]));
    return true;
}

static bool start_rows(Table *table, Error *err)
{
    Parquet *parquet = table->state;
    ScratchArena arena = {0};
    char *sql = arena_allocate(&arena, (table->columns.count + 1) * sizeof(ShortText));
    char *end = stpcpy(sql, "SELECT ");
    for (int i = 0; i < table->columns.count; i++)
        end +=
            sprintf(end, "%s, ", select_column(parquet->columns[i].form, table->positions[i]).text);
    stpcpy(end, "NULL FROM " DUCKDB_FILE);
    return duck_query(parquet->duck, sql, err);
}

static bool parquet_open(Table *table, Error *err)
{
    Parquet *parquet = table->state = ARENA_NEW(&table->arena, Parquet, 1);
    return duck_open(&parquet->duck, table->path, err) && choose_columns(table, err) &&
           read_class_names(table, err) && start_rows(table, err);
}

static bool next_chunk(Table *table, Error *err)
{
    Parquet *parquet = table->state;
    arena_free(&parquet->lent);
    parquet->row = 0;
    if (!duck_fetch(&parquet->rows, parquet->duck, err))
        return false;
    for (int i = 0, next = 0; parquet->rows && i < table->columns.count; i++) {
        parquet->columns[i].vector = duck_vector(parquet->duck, next++);
        if (parquet->columns[i].form == FORM_IMAGE)
            parquet->columns[i].paths = duck_vector(parquet->duck, next++);
    }
    return true;
}

static bool text_cell(Cell *cell, Parquet *parquet, DuckVector vector, int64_t row, Error *err)
{
    Bytes text = duck_is_null(vector, row) ? (Bytes){"", 0} : duck_bytes(vector, row);
    char *copy = memcpy(arena_allocate(&parquet->lent, text.size + 1), text.data, text.size);
    return cell_set_string(cell, copy, text.size, err);
}

static bool list_cell(Cell *cell, Parquet *parquet, DuckVector vector, Error *err)
{
    DuckVector children;
    Range range = duck_list(&children, vector, parquet->row);
    Cell *items = ARENA_NEW(&parquet->lent, Cell, range.count);
    *cell = (Cell){CELL_LIST, {"", 0}, (int)range.count, items};
    for (int64_t i = 0; i < range.count; i++)
        if (!text_cell(&items[i], parquet, children, range.first + i, err))
            return false;
    return true;
}

static bool read_cell(Cell *cell, Parquet *parquet, const ParquetColumn *column, Error *err)
{
    bool is_null = duck_is_null(column->vector, parquet->row);
    if (is_null || column->form == FORM_TEXT)
        return text_cell(cell, parquet, column->form == FORM_IMAGE ? column->paths : column->vector,
                         parquet->row, err);
    if (column->form == FORM_LIST)
        return list_cell(cell, parquet, column->vector, err);
    *cell = (Cell){column->form == FORM_JSON ? CELL_LIST : CELL_BYTES,
                   .value = duck_bytes(column->vector, parquet->row)};
    return true;
}

static bool parquet_next(bool *has_row, Table *table, Error *err)
{
    Parquet *parquet = table->state;
    table->line++;
    if (parquet->row == parquet->rows && !next_chunk(table, err))
        return false;
    *has_row = parquet->rows > 0;
    for (int i = 0; *has_row && i < table->columns.count; i++)
        if (!read_cell(&table->cells[i], parquet, &parquet->columns[i], err))
            return table_fail_in_column(table, i, err);
    parquet->row += *has_row;
    return true;
}

static void parquet_close(Table *table)
{
    Parquet *parquet = table->state;
    duck_close(parquet->duck);
    arena_free(&parquet->lent);
}

const TableFormat parquet_table_format = {parquet_open, parquet_next, parquet_close};
