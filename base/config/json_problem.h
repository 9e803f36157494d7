#pragma once

#include <jansson.h>
#include <stdbool.h>

#define DIGITS_OF(number) #number
#define NESTS_PAST(limit) "it nests deeper than the limit of " DIGITS_OF(limit)

/* Why Jansson did not parse a text. Its own message does not name the limit on nesting. */
static inline const char *json_problem(const json_error_t *error)
{
    bool too_deep = json_error_code(error) == json_error_stack_overflow;
    return too_deep ? NESTS_PAST(JSON_PARSER_MAX_DEPTH) : error->text;
}
