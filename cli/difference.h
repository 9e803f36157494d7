/* How two sets of settings differ in what bears on the result. */
#pragma once

#include "base/settings.h"

/* "lr.base was 0.05 and is now 0.1, model.layers has changed"; NULL if nothing does. */
const char *difference_text(Arena *arena, const Section *section, const void *before,
                            const void *after);
