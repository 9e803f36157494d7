/* From a recipe file and the command line's overrides to one document. */
#pragma once

#include "base/config/settings.h"

enum { RECIPE_MAX_FILES = 16 }; /* in a chain of `extends`, the recipe itself included */

#define SWEEP_KEY "sweep"

/* Describes `extends`, which no settings struct holds. */
extern const Field recipe_extends;

/* Reads `path`, merges it over what it `extends`, and applies each "key.path=value" in turn. The
 * result has neither `extends` nor `sweep`. */
bool recipe_load(Item **root, Arena *arena, const char *path, const char *const *overrides,
                 int override_count, Error *err);
/* The same, and also gives the `sweep` section, or NULL. */
bool recipe_load_sweep(Item **root, Item **sweep, Arena *arena, const char *path,
                       const char *const *overrides, int override_count, Error *err);

/* What that does once the files are read. */
bool recipe_override(Item **root, Item **sweep, Arena *arena, const char *const *overrides,
                     int override_count, Error *err);

/* The place of the first override's value. Each of the next is one layer higher. */
bool recipe_override_place(SourcePosition *place, Arena *arena, Error *err);
