/* What Jansson lacks. The readers take NULL for an object. */
#pragma once

#include "base/arena.h"

#include <jansson.h>

/* NULL if the member is absent or null. */
json_t *json_member(const json_t *object, const char *key);
/* NULL, 0 and NaN if the member is absent or of another type. */
const char *json_text_at(const json_t *object, const char *key);
int64_t json_integer_at(const json_t *object, const char *key);
double json_number_at(const json_t *object, const char *key);

json_t *json_integers(const int64_t *values, int64_t count);

/* json_dumps of any value, into an arena. */
char *json_format(Arena *arena, const json_t *value, size_t flags);
/* Compact, with every digit of each real. Jansson's default digits vary with its version, which
 * would change a fingerprint that covers the text. */
char *json_exact_text(Arena *arena, const json_t *value);

/* Why Jansson did not parse a text. Its own message does not name the limit on nesting. */
const char *json_problem(const json_error_t *error);
