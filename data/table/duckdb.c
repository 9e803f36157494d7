#include "data/table/duckdb.h"

#include "base/memory.h"
#include "base/os/extensions.h"
#include "base/os/library.h"
#include "base/os/platform.h"
#include "base/os/process.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct DuckResult {
    uint64_t counts[3];
    void *pointers[3];
} DuckResult;

typedef struct DuckString {
    uint32_t size;
    char inlined[12]; /* the bytes if they fit, or else four of them and then their address */
} DuckString;

/* Handles are pointers, and a result of 0 is success. */
// clang-format off
#define DUCKDB_FUNCTIONS(X)                                                         \
    X(int, create_config, void **config)                                            \
    X(int, set_config, void *config, const char *name, const char *value)           \
    X(void, destroy_config, void **config)                                          \
    X(int, open_ext, const char *path, void **database, void *config, char **error) \
    X(void, close, void **database)                                                 \
    X(void, free, void *memory)                                                     \
    X(int, connect, void *database, void **connection)                              \
    X(void, disconnect, void **connection)                                          \
    X(int, query, void *connection, const char *sql, DuckResult *result)            \
    X(int, prepare, void *connection, const char *sql, void **statement)            \
    X(const char *, prepare_error, void *statement)                                 \
    X(void, destroy_prepare, void **statement)                                      \
    X(int, bind_varchar, void *statement, uint64_t parameter, const char *value)    \
    X(int, execute_prepared_streaming, void *statement, DuckResult *result)         \
    X(const char *, result_error, DuckResult *result)                               \
    X(void, destroy_result, DuckResult *result)                                     \
    X(uint64_t, column_count, DuckResult *result)                                   \
    X(const char *, column_name, DuckResult *result, uint64_t column)               \
    X(DuckType, column_type, DuckResult *result, uint64_t column)                   \
    X(void *, column_logical_type, DuckResult *result, uint64_t column)             \
    X(void *, list_type_child_type, void *type)                                     \
    X(DuckType, get_type_id, void *type)                                            \
    X(void, destroy_logical_type, void **type)                                      \
    X(void *, fetch_chunk, DuckResult result)                                       \
    X(void, destroy_data_chunk, void **chunk)                                       \
    X(uint64_t, data_chunk_get_size, void *chunk)                                   \
    X(void *, data_chunk_get_vector, void *chunk, uint64_t column)                  \
    X(void *, vector_get_data, void *vector)                                        \
    X(uint64_t *, vector_get_validity, void *vector)                                \
    X(void *, list_vector_get_child, void *vector)
// clang-format on
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a member's name
#define DUCKDB_MEMBER(Result, name, ...) Result (*name)(__VA_ARGS__);
#define DUCKDB_SYMBOL(Result, name, ...) {"duckdb_" #name, (void *)&duckdb.name},

static struct {
    DUCKDB_FUNCTIONS(DUCKDB_MEMBER)
} duckdb;
static const Symbol symbols[] = {DUCKDB_FUNCTIONS(DUCKDB_SYMBOL)};

struct Duck {
    int descriptor;
    void *database, *connection, *statement, *chunk;
    DuckResult result;
};

static bool load(Error *err)
{
    static Library library = {
        .remedy = "Parquet is read by DuckDB's library: get it from duckdb.org, or with `conda "
                  "install -c conda-forge libduckdb=1.3`, and set " DUCKDB_VARIABLE
                  " to the path of " DUCKDB_LIBRARY_FILE "; or save the table as CSV or JSON Lines",
        .symbols = symbols,
        .symbol_count = COUNT_OF(symbols)};
    const char *file = getenv(DUCKDB_VARIABLE);
    library.file = file && *file ? file : DUCKDB_LIBRARY_FILE;
    if (library_load(&library, err))
        return true;
    err->kind = ERROR_INPUT;
    return false;
}

/* It is to download nothing, load no code, write no file and start no thread. */
static bool start_database(Duck *duck, Error *err)
{
    static const char *const settings[][2] = {
        {"autoinstall_known_extensions", "false"},
        {"autoload_known_extensions", "false"},
        {"allow_community_extensions", "false"},
        {"temp_directory", ""},
        {"threads", "1"},
        {"preserve_insertion_order", "true"},
    };
    void *config;
    if (duckdb.create_config(&config) != 0)
        memory_exhausted();
    bool is_set = true;
    for (int i = 0; i < COUNT_OF(settings); i++)
        is_set &= duckdb.set_config(config, settings[i][0], settings[i][1]) == 0;
    char *cause = NULL;
    bool is_open = is_set && duckdb.open_ext(NULL, &duck->database, config, &cause) == 0 &&
                   duckdb.connect(duck->database, &duck->connection) == 0;
    duckdb.destroy_config(&config);
    if (is_open) {
        /* These keep what was read from piling up. Versions that lack them refuse them. */
        duckdb.query(duck->connection, "SET enable_external_file_cache = false", NULL);
        duckdb.query(duck->connection, "SET streaming_buffer_size = '1KB'", NULL);
        is_open = duckdb.query(duck->connection, "SET lock_configuration = true", NULL) == 0;
    }
    if (!is_open)
        error_set(err, ERROR_RUN, "DuckDB cannot start: %s",
                  cause ? cause : "it refuses a setting");
    duckdb.free(cause);
    return is_open;
}

bool duck_open(Duck **duck, const char *path, Error *err)
{
    *duck = MEMORY_NEW(Duck);
    (*duck)->descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if ((*duck)->descriptor < 0)
        return refuse(err, "cannot read it: %s", strerror(errno));
    return load(err) && start_database(*duck, err);
}

static void end_query(Duck *duck)
{
    duckdb.destroy_data_chunk(&duck->chunk);
    duckdb.destroy_result(&duck->result);
    duckdb.destroy_prepare(&duck->statement);
}

void duck_close(Duck *duck)
{
    if (duck->database) {
        end_query(duck);
        duckdb.disconnect(&duck->connection);
        duckdb.close(&duck->database);
    }
    if (duck->descriptor >= 0)
        close(duck->descriptor);
    free(duck);
}

static bool refuse_file(const char *cause, Error *err)
{
    cause = cause ? cause : "no cause is given";
    int size = (int)smaller((int64_t)strcspn(cause, "\n"), 300);
    if (strncmp(cause, "Out of Memory", strlen("Out of Memory")) == 0)
        return fail_memory(
            err, "no memory for a group of its rows; save it with a smaller row_group_size");
    return refuse(
        err, "DuckDB cannot read it (%.*s); if it is damaged or cut off, fetch or save it again",
        size, cause);
}

/* DuckDB takes a path for a glob. Of its special characters, a descriptor's path can have only the
 * bracket, on Windows. */
static const char *literal_path(Arena *arena, const Duck *duck)
{
    char *rest = arena_format(arena, "%s", process_descriptor_path(arena, duck->descriptor));
    const char *path = string_split(&rest, "[");
    while (rest)
        path = arena_format(arena, "%s[[]%s", path, string_split(&rest, "["));
    return path;
}

bool duck_query(Duck *duck, const char *sql, Error *err)
{
    end_query(duck);
    if (duckdb.prepare(duck->connection, sql, &duck->statement) != 0)
        return refuse_file(duckdb.prepare_error(duck->statement), err);
    ScratchArena arena = {0};
    if (duckdb.bind_varchar(duck->statement, 1, literal_path(&arena, duck)) != 0 ||
        duckdb.execute_prepared_streaming(duck->statement, &duck->result) != 0)
        return refuse_file(duckdb.result_error(&duck->result), err);
    return true;
}

int duck_column_count(Duck *duck)
{
    return (int)duckdb.column_count(&duck->result);
}

const char *duck_column_name(Duck *duck, int column)
{
    return duckdb.column_name(&duck->result, column);
}

DuckType duck_column_type(Duck *duck, int column)
{
    return duckdb.column_type(&duck->result, column);
}

DuckType duck_item_type(Duck *duck, int column)
{
    void *list = duckdb.column_logical_type(&duck->result, column);
    void *item = duckdb.list_type_child_type(list);
    DuckType type = duckdb.get_type_id(item);
    duckdb.destroy_logical_type(&item);
    duckdb.destroy_logical_type(&list);
    return type;
}

bool duck_fetch(int64_t *rows, Duck *duck, Error *err)
{
    duckdb.destroy_data_chunk(&duck->chunk);
    duck->chunk = duckdb.fetch_chunk(duck->result);
    *rows = duck->chunk ? (int64_t)duckdb.data_chunk_get_size(duck->chunk) : 0;
    const char *cause = duck->chunk ? NULL : duckdb.result_error(&duck->result);
    return !cause || refuse_file(cause, err);
}

static DuckVector vector_of(void *handle)
{
    return (DuckVector){duckdb.vector_get_data(handle), duckdb.vector_get_validity(handle), handle};
}

DuckVector duck_vector(Duck *duck, int column)
{
    return vector_of(duckdb.data_chunk_get_vector(duck->chunk, column));
}

bool duck_is_null(DuckVector vector, int64_t row)
{
    return vector.validity && !(vector.validity[row / 64] >> (row % 64) & 1);
}

Bytes duck_bytes(DuckVector vector, int64_t row)
{
    const DuckString *string = (const DuckString *)vector.data + row;
    const void *bytes = string->inlined;
    if (string->size > sizeof string->inlined)
        memcpy((void *)&bytes, string->inlined + 4, sizeof bytes);
    return (Bytes){bytes, string->size};
}

Range duck_list(DuckVector *items, DuckVector vector, int64_t row)
{
    *items = vector_of(duckdb.list_vector_get_child(vector.handle));
    return ((const Range *)vector.data)[row];
}
