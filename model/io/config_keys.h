/* The keys of a language model's config.json that are not settings of a recipe. */
#pragma once

#include "model/settings.h"

/* Refuses, by name, a key that asks for other arithmetic than the family's, or that is not known.
 */
bool config_check_keys(const ModelSettings *settings, json_t *config, Arena *arena, Error *err);

/* Whether the key changes nothing here, and still holds for the model once it is trained further.
 */
bool config_key_passes_on(const char *key);

/* Whether the field is one of the family's keys of config.json. */
bool config_has_field(const ModelSettings *settings, const Field *field);

/* The value of such a key under either of its names, or NULL. */
const json_t *config_value(const json_t *config, const char *key);

/* A string without its quotes, as a recipe would have it. */
const char *config_value_text(Arena *arena, const json_t *value);
