#include "data/table/json_record.h"

#include "base/memory.h"
#include "data/text/records.h"

#include <json-c/json.h>
#include <nettle/base64.h>
#include <stdlib.h>

enum { MAX_DEPTH = 2048 };

struct JsonRecord {
    json_tokener *tokener;
    json_object *object;
    Arena lent; /* lists' items, and bytes */
};

JsonRecord *json_record_new(void)
{
    JsonRecord *record = MEMORY_NEW(JsonRecord);
    record->tokener = json_tokener_new_ex(MAX_DEPTH);
    if (!record->tokener)
        memory_exhausted();
    return record;
}

void json_record_free(JsonRecord *record)
{
    json_object_put(record->object);
    json_tokener_free(record->tokener);
    arena_free(&record->lent);
    free(record);
}

bool json_record_parse(JsonRecord *record, char *text, size_t size, Error *err)
{
    arena_free(&record->lent);
    json_object_put(record->object);
    json_tokener_reset(record->tokener);
    size = records_unescape_pairs(text, size);
    record->object = json_tokener_parse_ex(record->tokener, text, (int)size);
    enum json_tokener_error problem = json_tokener_get_error(record->tokener);
    if (problem == json_tokener_error_depth)
        return refuse(err, "it nests deeper than the limit of %d", MAX_DEPTH);
    if (!record->object)
        return refuse(err, "the record is not JSON (%s)", json_tokener_error_desc(problem));
    if (json_tokener_get_parse_end(record->tokener) < size)
        return refuse(err, "the record is not JSON (more follows its end)");
    return true;
}

void json_record_visit_keys(const JsonRecord *record, void (*visit)(const char *key, void *context),
                            void *context)
{
    json_object_iter entry;
    json_object_object_foreachC(record->object, entry) visit(entry.key, context);
}

static json_object *member(const json_object *object, const char *key)
{
    json_object *value = NULL;
    json_object_object_get_ex(object, key, &value);
    return value;
}

static bool is_nested(const json_object *value)
{
    return json_object_is_type(value, json_type_array) ||
           json_object_is_type(value, json_type_object);
}

/* json-c keeps a real number's own digits. */
static bool scalar_cell(Cell *cell, json_object *value, Error *err)
{
    if (is_nested(value))
        return refuse(err, "it nests lists or objects, and a cell is one value or a list of them");
    const char *text = value ? json_object_get_string(value) : "";
    if (!text)
        memory_exhausted();
    if (json_object_is_type(value, json_type_string))
        return cell_set_string(cell, (char *)text, json_object_get_string_len(value), err);
    cell_set_text(cell, (Bytes){text, strlen(text)});
    return true;
}

static bool list_cell(Cell *cell, JsonRecord *record, json_object *list, Error *err)
{
    int count = (int)json_object_array_length(list);
    Cell *items = ARENA_NEW(&record->lent, Cell, count);
    *cell = (Cell){CELL_LIST, {"", 0}, count, items};
    for (int i = 0; i < count; i++)
        if (!scalar_cell(&items[i], json_object_array_get_idx(list, i), err))
            return false;
    return true;
}

/* Hugging Face's {bytes, path}. */
static bool image_cell(Cell *cell, JsonRecord *record, json_object *image, Error *err)
{
    if (!json_object_object_get_ex(image, "bytes", NULL) &&
        !json_object_object_get_ex(image, "path", NULL))
        return refuse(err, "it is an object, and a cell is one value or a list of them; from "
                           "pandas, save the table with orient=\"records\"");
    json_object *encoded = member(image, "bytes");
    if (!encoded)
        return scalar_cell(cell, member(image, "path"), err);
    size_t length = json_object_get_string_len(encoded), size = 0;
    uint8_t *bytes = arena_allocate(&record->lent, BASE64_DECODE_LENGTH(length));
    struct base64_decode_ctx decoder;
    base64_decode_init(&decoder);
    if (!length ||
        !base64_decode_update(&decoder, &size, bytes, length, json_object_get_string(encoded)))
        return refuse(err, "its bytes are not a string in base64; save the table as Parquet");
    *cell = (Cell){.kind = CELL_BYTES, .value = {bytes, size}};
    return true;
}

bool json_record_cell(Cell *cell, JsonRecord *record, const char *key, bool keeps_json, Error *err)
{
    json_object *value = member(record->object, key);
    if (keeps_json && is_nested(value)) {
        size_t size;
        const char *text = json_object_to_json_string_length(value, JSON_C_TO_STRING_PLAIN, &size);
        if (!text)
            memory_exhausted();
        *cell = (Cell){CELL_LIST, .value = {text, size}};
        return true;
    }
    if (json_object_is_type(value, json_type_array))
        return list_cell(cell, record, value, err);
    if (json_object_is_type(value, json_type_object))
        return image_cell(cell, record, value, err);
    return scalar_cell(cell, value, err);
}
