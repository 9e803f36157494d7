/* Random search. */
#pragma once

#include "cli/sweep/settings.h"

/* Makes an interval give whole numbers if its key needs them, and refuses one that gives none. */
bool draw_prepare(SweepAxis *axis, Error *err);

/* A function of the seed, the key and `draw` alone, so other keys or more draws do not move it. */
const Item *draw_value(Arena *arena, const SweepAxis *axis, int64_t seed, int draw);
