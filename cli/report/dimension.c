#include "cli/report/dimension.h"

#include "base/config/numeral.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_LABELLED_LEVELS = 10 };

/* So that "2 epochs" comes before "10 epochs", and the scaling rules in the order of
 * their power. */
static double order_of(const char *key, const char *text)
{
    static const char *const rules[] = {"none", "sqrt", "linear"};
    for (int i = 0; strcmp(key, "lr.scaling") == 0 && i < COUNT_OF(rules); i++)
        if (strcmp(text, rules[i]) == 0)
            return i;
    Numeral numeral;
    return numeral_scan(&numeral, text) ? numeral.value : -INFINITY;
}

static int compare_levels(const void *left, const void *right)
{
    const Level *a = left;
    const Level *b = right;
    return a->value != b->value ? (a->value < b->value ? -1 : 1) : strcmp(a->text, b->text);
}

Dimension dimension_of(Arena *arena, const Ranking *ranking, int key)
{
    int count = ranking->count;
    Dimension dimension = {ranking->manifest->keys[key], true, ARENA_NEW(arena, Level, count),
                           .level_of = ARENA_NEW(arena, int, count)};
    Level *by_rank = ARENA_NEW(arena, Level, count);
    Level *levels = dimension.levels;
    for (int i = 0; i < count; i++) {
        const char *text = ranking->settings[i].values[key];
        Numeral numeral;
        levels[i] = by_rank[i] = (Level){text, order_of(dimension.key, text)};
        dimension.is_numeric = dimension.is_numeric && numeral_parse(&numeral, text);
    }
    qsort(levels, count, sizeof *levels, compare_levels);
    for (int i = 0; i < count; i++)
        if (!i || compare_levels(&levels[i], &levels[dimension.count - 1]) != 0)
            levels[dimension.count++] = levels[i];
    for (int i = 0; i < count; i++) {
        const Level *level =
            bsearch(&by_rank[i], levels, dimension.count, sizeof *levels, compare_levels);
        dimension.level_of[i] = (int)(level - levels);
    }
    for (int i = 0; !dimension.is_numeric && i < dimension.count; i++)
        levels[i].value = i;
    return dimension;
}

ChartAxis dimension_axis(const Dimension *dimension)
{
    Extent extent = EXTENT_EMPTY;
    for (int i = 0; i < dimension->count; i++)
        extent_widen(&extent, dimension->levels[i].value);
    /* Values that were drawn or listed by ratio crowd at the low end. */
    double middle = dimension->levels[(dimension->count - 1) / 2].value;
    bool logarithmic = dimension->is_numeric && extent.high >= 4 * extent.low &&
                       middle - extent.low < 0.35 * (extent.high - extent.low);
    ChartAxis axis =
        axis_over(extent, logarithmic, NOTATION_NUMBER, dimension->is_numeric ? 0.05 : 0.2);
    if (dimension->is_numeric && dimension->count > MOST_LABELLED_LEVELS)
        return axis;
    axis.tick_count = 0;
    for (int i = 0; i < dimension->count; i++)
        axis_add_tick(&axis, dimension->levels[i].value, dimension->levels[i].text);
    return axis;
}
