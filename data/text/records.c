#include "data/text/records.h"

#include "base/words.h"

#include <ctype.h>
#include <json-c/json.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

enum { MAX_DEPTH = 2048, MOST_NAMES = 20 };

/* As in \ud83d\ude00. */
enum { ESCAPE_BYTES = 6, PAIR_BYTES = 12, HIGH_SURROGATE = 0xD800, LOW_SURROGATE = 0xDC00 };

#define ONE_OBJECT "to have a field, each line must be one JSON object"

struct Records {
    const char *field;
    json_tokener *tokener;
    json_object *record;
    bool has_records, has_field; /* of this file, so far */
    Arena arena;
    const char *names[MOST_NAMES + 1]; /* the other fields, quoted, while `field` is not found */
};

Records *records_new(const char *field)
{
    Records *records = malloc(sizeof *records);
    if (!records)
        return NULL;
    *records = (Records){.field = field, .tokener = json_tokener_new_ex(MAX_DEPTH)};
    if (records->tokener)
        return records;
    free(records);
    return NULL;
}

void records_free(Records *records)
{
    if (!records)
        return;
    json_object_put(records->record);
    json_tokener_free(records->tokener);
    arena_free(&records->arena);
    free(records);
}

/* The ten bits that an escaped surrogate of this kind carries, or -1 for anything else. */
static int surrogate_bits(const char *escape, int kind)
{
    if (escape[0] != '\\' || escape[1] != 'u' || (escape[2] != 'd' && escape[2] != 'D'))
        return -1;
    char digits[5] = {0};
    memcpy(digits, escape + 2, 4);
    long bits = strtol(digits, NULL, 16) - kind;
    return bits >= 0 && bits < 1024 ? (int)bits : -1;
}

size_t records_unescape_pairs(char *line, size_t size)
{
    char *end = line + size, *out = line, *pending = line;
    for (char *at = memchr(line, '\\', size); at && end - at >= PAIR_BYTES;
         at = memchr(at, '\\', end - at)) {
        int high = surrogate_bits(at, HIGH_SURROGATE);
        int low = high < 0 ? -1 : surrogate_bits(at + ESCAPE_BYTES, LOW_SURROGATE);
        if (low < 0) {
            at += 2;
            continue;
        }
        memmove(out, pending, at - pending);
        out += at - pending;
        out += utf8proc_encode_char(0x10000 + (high << 10 | low), (uint8_t *)out);
        pending = at += PAIR_BYTES;
    }
    memmove(out, pending, end - pending);
    return out - line + (end - pending);
}

/* The tokener is not strict, since from json-c 0.17 on that would refuse integers past 64 bits. */
static bool parse(Records *records, const char *line, size_t size, Error *err)
{
    while (size > 1 && isspace((unsigned char)*line)) {
        line++;
        size--;
    }
    if (*line != '{')
        return refuse(err, "this is %s; " ONE_OBJECT, *line == '[' ? "a JSON array" : "no record");
    json_object_put(records->record);
    json_tokener_reset(records->tokener);
    records->record = json_tokener_parse_ex(records->tokener, line, (int)size);
    enum json_tokener_error problem = json_tokener_get_error(records->tokener);
    if (problem == json_tokener_continue)
        return refuse(err, "the record is cut off, or goes on in the next line; " ONE_OBJECT);
    if (problem == json_tokener_error_depth)
        return refuse(err, "it nests deeper than the limit of %d", MAX_DEPTH);
    if (!records->record)
        return refuse(err, "this is not JSON (%s); " ONE_OBJECT, json_tokener_error_desc(problem));
    if (json_tokener_get_parse_end(records->tokener) < size)
        return refuse(err, "more follows the record; " ONE_OBJECT);
    return true;
}

static void remember_names(Records *records)
{
    json_object_iter entry;
    json_object_object_foreachC(records->record, entry)
    {
        ShortText name = word_quoted(entry.key);
        int i = 0;
        while (records->names[i] && strcmp(records->names[i], name.text) != 0)
            i++;
        if (i < MOST_NAMES && !records->names[i])
            records->names[i] = arena_format(&records->arena, "%s", name.text);
    }
}

/* pandas marks a missing text with NaN. */
static bool is_absent(const json_object *value)
{
    return !value ||
           (json_object_is_type(value, json_type_double) && isnan(json_object_get_double(value)));
}

bool records_read(Bytes *text, Records *records, char *line, size_t size, Error *err)
{
    *text = (Bytes){"", 0};
    if (!parse(records, line, records_unescape_pairs(line, size), err))
        return false;
    json_object *value = NULL;
    records->has_records = true;
    if (json_object_object_get_ex(records->record, records->field, &value))
        records->has_field = true;
    if (!records->has_field)
        remember_names(records);
    if (is_absent(value))
        return true;
    if (!json_object_is_type(value, json_type_string))
        return refuse(err, "the field %s is not a string, but a JSON %s; name one that holds text",
                      word_quoted(records->field).text,
                      json_type_to_name(json_object_get_type(value)));
    *text = (Bytes){json_object_get_string(value), json_object_get_string_len(value)};
    return true;
}

bool records_end_file(Records *records, Error *err)
{
    if (records->has_records && !records->has_field)
        return refuse(err, "no record has the field %s; name one of those that they have: %s",
                      word_quoted(records->field).text,
                      words_joined(&records->arena, records->names));
    records->has_records = records->has_field = false;
    memset((void *)records->names, 0, sizeof records->names);
    arena_free(&records->arena);
    return true;
}
