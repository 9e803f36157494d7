/* From a recipe file and the command line's overrides to one document. */
#pragma once

#include "base/settings.h"

enum { RECIPE_MAX_FILES = 16 }; /* in a chain of `extends`, the recipe itself included */

/* Describes `extends`, which no settings struct holds. */
extern const Field recipe_extends;

/* Reads `path`, merges it over what it `extends`, and applies each "key.path=value" in turn. The
 * result has no `extends` key. */
bool recipe_load(Item **root, Arena *arena, const char *path, const char *const *overrides,
                 int override_count, Error *err);
