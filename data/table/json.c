/* JSON Lines and JSON arrays of objects as tables, a record at a time. */
#include "base/config/text_file.h"
#include "data/table/format.h"
#include "data/table/json_record.h"

#include <string.h>

#define OBJECTS "a table in JSON is one object on each line, or one array of objects"

enum { SURVEYED_RECORDS = 10000 };

typedef enum ArrayState { ARRAY_UNKNOWN, ARRAY_NONE, ARRAY_OPEN, ARRAY_CLOSED } ArrayState;

typedef struct JsonTable {
    JsonRecord *record;
    ArrayState array;
    int64_t record_line; /* of the last record */
    Texts keys;          /* in the order of their first appearance */
} JsonTable;

/* Moves to the next record's brace, or to the end of the file. */
static bool skip_to_record(Table *table, Error *err)
{
    JsonTable *json = table->state;
    TextStream *stream = &table->stream;
    for (;; stream->start++) {
        table->line = stream->line;
        /* Files that were joined may have a byte-order mark, of three bytes, before any record. */
        while (stream->end - stream->start < 4 && !stream->is_exhausted)
            if (!text_stream_fill(stream, err))
                return false;
        stream->start =
            (char *)utf8_without_mark((Bytes){stream->start, stream->end - stream->start}).data;
        if (stream->start == stream->end)
            return json->array != ARRAY_OPEN ||
                   refuse(err, "the file is cut off: its array has no end");
        char next = *stream->start;
        if (next == '{' && json->array != ARRAY_CLOSED)
            break;
        if (next == '[' && json->array == ARRAY_UNKNOWN)
            json->array = ARRAY_OPEN;
        else if (next == ']' && json->array == ARRAY_OPEN)
            json->array = ARRAY_CLOSED;
        else if (next == '\n')
            stream->line++;
        else if (next != ' ' && next != '\t' && next != ',')
            return refuse(err, "%s; " OBJECTS,
                          json->array == ARRAY_CLOSED ? "more follows the array"
                                                      : "this is no record");
    }
    if (json->array == ARRAY_UNKNOWN)
        json->array = ARRAY_NONE;
    return true;
}

/* Finds the brace that closes the record, and counts its lines. json-c checks all else. */
static bool measure_record(size_t *size, TextStream *stream, Error *err)
{
    bool is_in_string = false;
    size_t at = 0;
    for (int64_t depth = 0; depth || !at;) {
        size_t held = stream->end - stream->start;
        *stream->end = 0;
        if (at < held)
            at += strcspn(stream->start + at, is_in_string ? "\"\\\n" : "\"{}\n");
        if (at >= held) {
            if (stream->is_exhausted)
                return refuse(err, "the record has no end, so it or the file is cut off");
            if (!text_stream_fill(stream, err))
                return false;
            continue;
        }
        char next = stream->start[at];
        if (next == '\n' && is_in_string)
            return refuse(err, "a string of the record is cut off, or has a line break that is not "
                               "written as \\n");
        at += next == '\\' ? 2 : 1;
        is_in_string ^= next == '"';
        depth += (next == '{') - (next == '}');
        stream->line += next == '\n';
    }
    *size = at;
    return true;
}

static bool read_record(bool *has_record, Table *table, Error *err)
{
    JsonTable *json = table->state;
    TextStream *stream = &table->stream;
    if (!skip_to_record(table, err))
        return false;
    *has_record = stream->start < stream->end;
    if (!*has_record)
        return true;
    /* The records of an array that is all on one line are so numbered from 1. */
    table->line = json->record_line = larger(stream->line, json->record_line + 1);
    size_t size;
    if (!measure_record(&size, stream, err))
        return false;
    char *text = stream->start;
    stream->start += size;
    return text_check((Bytes){text, size}, err) && json_record_parse(json->record, text, size, err);
}

typedef struct KeySurvey {
    Table *table;
    json_t *seen;
    NameIndex wanted;
    int found; /* keys that are among those */
} KeySurvey;

static void note_key(const char *key, void *context)
{
    KeySurvey *survey = context;
    Texts *keys = &((JsonTable *)survey->table->state)->keys;
    if (keys->count > MAX_TABLE_COLUMNS || json_object_get(survey->seen, key))
        return;
    Arena *arena = &survey->table->arena;
    json_object_set_new_nocheck(survey->seen, key, json_null());
    ARENA_APPEND(arena, keys->values, keys->count, arena_format(arena, "%s", key));
    survey->found += name_index_has(survey->wanted, key);
}

/* A record may lack any key, so this reads on until it has seen those that are asked for. */
static bool survey_keys(Table *table, Error *err)
{
    JsonTable *json = table->state;
    const TableRequest *request = table->request;
    ScratchArena arena = {0};
    json_auto_t *seen = json_object();
    KeySurvey survey = {table, seen, name_index_new(&arena, request->columns), 0};
    int64_t left = request->wants_only_names ? SURVEYED_RECORDS : INT64_MAX;
    while (left-- && (request->wants_other_columns || survey.found < request->columns.count)) {
        bool has_record;
        if (!read_record(&has_record, table, err))
            return false;
        if (!has_record)
            break;
        json_record_visit_keys(json->record, note_key, &survey);
    }
    return true;
}

static bool json_open(Table *table, Error *err)
{
    JsonTable *json = table->state = ARENA_NEW(&table->arena, JsonTable, 1);
    json->record = json_record_new();
    if (!survey_keys(table, err))
        return false;
    table->line = json->record_line = 0;
    json->array = ARRAY_UNKNOWN;
    if (json->keys.count == 0)
        return refuse(err, "it is empty");
    return table_choose_columns(table, json->keys, err) && text_stream_rewind(&table->stream, err);
}

static bool json_next(bool *has_row, Table *table, Error *err)
{
    JsonTable *json = table->state;
    if (!read_record(has_row, table, err))
        return false;
    for (int i = 0; *has_row && i < table->columns.count; i++) {
        const char *key = json->keys.values[table->positions[i]];
        if (!json_record_cell(&table->cells[i], json->record, key, table->request->keeps_json, err))
            return table_fail_in_column(table, i, err);
    }
    return true;
}

static void json_close(Table *table)
{
    json_record_free(((JsonTable *)table->state)->record);
}

const TableFormat json_table_format = {json_open, json_next, json_close};
