/* Fetches the files of a tokenizer that is given as hf://ORG/NAME. Any other path is left alone. */
#pragma once

#include "base/config/settings.h"

/* Makes the path that of its folder in the cache. */
bool tokenizer_fetch(Path *path, Arena *arena, Error *err);

/* Of a model, which may have none. */
bool tokenizer_fetch_beside(Path weights, Error *err);
