/* Finds the columns that a recipe names among those of a file. */
#include "base/memory.h"
#include "base/words.h"
#include "data/table/format.h"

#include <stdlib.h>
#include <utf8proc.h>

enum { MAX_FOLDED_BYTES = 1024, MOST_LISTED = 30 };

typedef struct NameEntry {
    const char *key;
    int position;
} NameEntry;

static bool is_ascii(const char *text)
{
    while (*text && !(*text & 0x80))
        text++;
    return !*text;
}

/* In lower case, and without spaces or underscores. For free(). */
static char *fold(const char *name)
{
    char *key = NULL;
    if (!is_ascii(name) && strlen(name) <= MAX_FOLDED_BYTES)
        key = (char *)utf8proc_NFKC_Casefold((const uint8_t *)name);
    key = key ? key : strdup(name);
    if (!key)
        memory_exhausted();
    char *out = key;
    for (const char *at = key; *at; at++)
        if (!strchr(" \t\n_", *at))
            *out++ = ascii_lower(*at);
    *out = 0;
    return key;
}

static int compare_entries(const void *first, const void *second)
{
    const NameEntry *a = first, *b = second;
    int order = strcmp(a->key, b->key);
    return order ? order : a->position - b->position;
}

NameIndex name_index_new(Arena *arena, Texts names)
{
    NameIndex index = {ARENA_NEW(arena, NameEntry, names.count), names.count};
    for (int i = 0; i < names.count; i++) {
        char *key = fold(names.values[i]);
        index.entries[i] = (NameEntry){arena_copy(arena, key, strlen(key) + 1), i};
        free(key);
    }
    qsort(index.entries, index.count, sizeof *index.entries, compare_entries);
    return index;
}

/* The entries that match. */
static Range name_index_find(NameIndex index, const char *name)
{
    char *key = fold(name);
    int low = 0;
    for (int high = index.count; low < high;) {
        int middle = (low + high) / 2;
        if (strcmp(index.entries[middle].key, key) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    int end = low;
    while (end < index.count && strcmp(index.entries[end].key, key) == 0)
        end++;
    free(key);
    return (Range){low, end - low};
}

bool name_index_has(NameIndex index, const char *name)
{
    return name_index_find(index, name).count > 0;
}

int column_number(const char *column)
{
    size_t digits = strspn(column, "0123456789");
    return digits && digits < 10 && !column[digits] ? (int)strtol(column, NULL, 10) : -1;
}

static bool refuse_absent(const char *column, Texts names, Error *err)
{
    if (column_number(column) >= 0)
        return refuse(err, "there is no column %s: it has %s, numbered from 0", column,
                      counted(names.count, "column").text);
    ScratchArena arena = {0};
    const char **all = ARENA_NEW(&arena, const char *, names.count + 1);
    const char *listed[MOST_LISTED + 2] = {0};
    for (int i = 0; i < names.count; i++) {
        all[i] = names.values[i];
        if (i < MOST_LISTED)
            listed[i] = arena_format(&arena, "%s", word_quoted(names.values[i]).text);
    }
    if (names.count > MOST_LISTED)
        listed[MOST_LISTED] = arena_format(&arena, "%d more", names.count - MOST_LISTED);
    error_set(err, ERROR_INPUT, "there is no column %s", word_quoted(column).text);
    const char *nearest = nearest_word(column, all);
    if (nearest)
        error_append(err, "the nearest is %s", word_quoted(nearest).text);
    return fail_remedy(
        err, "in data.columns, give the name, or the number from 0, of one that it has: %s",
        words_joined(&arena, listed));
}

/* Of several that differ only in case or spacing, the one that is spelled the same. */
static bool find_column(int *position, const char *column, Texts names, NameIndex index, Error *err)
{
    Range found = name_index_find(index, column);
    if (found.count == 0) {
        *position = column_number(column);
        return (*position >= 0 && *position < names.count) || refuse_absent(column, names, err);
    }
    const NameEntry *entries = index.entries + found.first;
    *position = entries[0].position;
    int exact = 0;
    for (int i = 0; i < found.count; i++) {
        if (strcmp(names.values[entries[i].position], column) == 0) {
            *position = entries[i].position;
            exact++;
        }
    }
    if (found.count > 1 && exact != 1)
        return refuse(err,
                      "columns %d and %d are both called %s; rename one, or give columns by "
                      "their numbers with data.header: present",
                      entries[0].position, entries[1].position, word_quoted(column).text);
    return true;
}

/* As pandas writes it to CSV, to CSV once more after reading that, and to Parquet. */
static bool is_pandas_index(const char *name, int position)
{
    return (position == 0 && !*name) || strncmp(name, "Unnamed: 0", 10) == 0 ||
           strncmp(name, "__index_level_", 14) == 0;
}

static void add_column(Table *table, Texts names, int position)
{
    const char *name = names.values[position];
    table->positions[table->columns.count] = position;
    table->columns.values[table->columns.count++] =
        *name ? name : arena_format(&table->arena, "%d", position);
}

bool table_choose_columns(Table *table, Texts names, Error *err)
{
    if (names.count > MAX_TABLE_COLUMNS)
        return refuse(err, "it has %s, which is past the limit of %s",
                      counted(names.count, "column").text, count_text(MAX_TABLE_COLUMNS).text);
    const TableRequest *request = table->request;
    table->names = names;
    if (request->wants_only_names)
        return true;
    int most = request->columns.count + (request->wants_other_columns ? names.count : 0);
    table->columns.values = ARENA_NEW(&table->arena, const char *, most);
    table->positions = ARENA_NEW(&table->arena, int, most);
    table->cells = ARENA_NEW(&table->arena, Cell, most);
    table->class_names = ARENA_NEW(&table->arena, Texts, most);

    ScratchArena arena = {0};
    NameIndex index = name_index_new(&arena, names);
    bool *is_chosen = ARENA_NEW(&arena, bool, names.count);
    int position;
    for (int i = 0; i < request->columns.count; i++) {
        if (!find_column(&position, request->columns.values[i], names, index, err))
            return false;
        is_chosen[position] = true;
        add_column(table, names, position);
    }
    for (int i = 0; i < names.count && request->wants_other_columns; i++) {
        if (is_chosen[i] || is_pandas_index(names.values[i], i))
            continue;
        /* Other files will be asked for it by its name, which must then be its own. */
        if (*names.values[i] && !find_column(&position, names.values[i], names, index, err))
            return false;
        add_column(table, names, i);
    }
    return true;
}
