#include "base/json.h"

#include <float.h>
#include <math.h>

#define DIGITS_OF(number) #number
#define NESTS_PAST(limit) "it nests deeper than the limit of " DIGITS_OF(limit)

json_t *json_member(const json_t *object, const char *key)
{
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

const char *json_text_at(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

int64_t json_integer_at(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

double json_number_at(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    return json_is_number(value) ? json_number_value(value) : NAN;
}

json_t *json_integers(const int64_t *values, int64_t count)
{
    json_t *list = json_array();
    for (int64_t i = 0; i < count; i++)
        json_array_append_new(list, json_integer(values[i]));
    return list;
}

char *json_format(Arena *arena, const json_t *value, size_t flags)
{
    size_t size = json_dumpb(value, NULL, 0, flags | JSON_ENCODE_ANY);
    char *text = arena_allocate(arena, size + 1);
    json_dumpb(value, text, size, flags | JSON_ENCODE_ANY);
    return text;
}

char *json_exact_text(Arena *arena, const json_t *value)
{
    return json_format(arena, value, JSON_COMPACT | JSON_REAL_PRECISION(DBL_DECIMAL_DIG));
}

const char *json_problem(const json_error_t *error)
{
    bool too_deep = json_error_code(error) == json_error_stack_overflow;
    return too_deep ? NESTS_PAST(JSON_PARSER_MAX_DEPTH) : error->text;
}
