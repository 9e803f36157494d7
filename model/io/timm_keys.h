/* Which keys of timm's config.json Lockstep knows, and which values of them it implements. */
#pragma once

#include "model/io/architecture.h"

/* Refuses the first key that is unknown, or that asks for another network than `architecture`. */
bool timm_check_keys(json_t *config, const Architecture *architecture, Arena *arena, Error *err);

/* Refuses with "its KEY is VALUE, and " before `complaint`. */
bool timm_refuse_value(const char *key, const json_t *value, const char *complaint, Error *err);
