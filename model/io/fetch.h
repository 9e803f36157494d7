/* Fetches a model.weights that is hf://ORG/NAME, and makes it the path of its folder in the cache.
 * Any other path stays as it is. */
#pragma once

#include "base/config/settings.h"

bool weights_fetch(Path *weights, Arena *arena, Error *err);

/* Only what tells the model's type, so that a large model that Lockstep lacks is refused at once.
 */
bool weights_fetch_description(Path *weights, Arena *arena, Error *err);
