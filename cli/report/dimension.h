/* One swept key, as a direction to lay settings out along. */
#pragma once

#include "cli/report/axis.h"
#include "cli/sweep/ranking.h"

typedef struct Level {
    const char *text;
    double value; /* the number, or where the values are not all numbers, the level's index */
} Level;

typedef struct Dimension {
    const char *key;
    bool is_numeric;
    Level *levels; /* the distinct values, rising */
    int count;
    int *level_of; /* each setting, by rank */
} Dimension;

Dimension dimension_of(Arena *arena, const Ranking *ranking, int key);
ChartAxis dimension_axis(const Dimension *dimension);

static inline double dimension_value(const Dimension *dimension, int rank)
{
    return dimension->levels[dimension->level_of[rank]].value;
}
