/* The recipe of an `eval` or a `predict` whose subject is no run, but a recipe or weights. */
#pragma once

#include "base/config/document.h"

/* Stands in for a data.train that is not given, since the key is required. */
#define NO_TRAINING_SET "/dev/null"

bool subject_is_pretrained(const char *subject);

/* As recipe_load, over defaults for all that only training needs. Weights also imply their task and
 * a format of data. */
bool recipe_load_pretrained(Item **root, Arena *arena, const char *subject, bool is_predicting,
                            const char *const *overrides, int override_count, Error *err);
