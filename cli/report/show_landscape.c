/* A sweep's metric over its keys: a heat map of a grid, and scattered dots otherwise. */
#include "base/words.h"
#include "cli/report/dimension.h"
#include "cli/report/sections.h"

#include <math.h>
#include <string.h>

enum { MOST_GRID_LEVELS = 16, MOST_DOTS = 1000, MOST_TIPS = 50, MOST_KEYS = 8 };

typedef struct Landscape {
    Page *page;
    const Ranking *ranking;
    Notation notation;
    const char *metric; /* as HTML */
    Dimension *dimensions;
    int count;
    const Dimension *across; /* the two that are mapped; NULL with fewer */
    const Dimension *down;
    ChartAxis scores;
    double typical_gap; /* from the best score */
} Landscape;

/* The first of the keys that was swept, or NULL. */
static const Dimension *choose(const Landscape *landscape, const char *const *keys)
{
    for (; *keys; keys++)
        for (int i = 0; i < landscape->count; i++)
            if (strcmp(landscape->dimensions[i].key, *keys) == 0)
                return &landscape->dimensions[i];
    return NULL;
}

static void choose_pair(Landscape *landscape)
{
    const Dimension *across =
        choose(landscape, (const char *[]){"batch.global", "batch.per_device", NULL});
    const Dimension *down = choose(landscape, (const char *[]){"lr.base", "lr.scaling", NULL});
    const Dimension *first = landscape->dimensions;
    landscape->across = across ? across : first + (down == first);
    landscape->down = down ? down : first + (landscape->across == first);
}

static void measure_scores(Landscape *landscape)
{
    const Ranking *ranking = landscape->ranking;
    double *scores = ARENA_NEW(&landscape->page->arena, double, ranking->count);
    Extent whole = EXTENT_EMPTY;
    int count = 0;
    for (int i = 0; i < ranking->count; i++)
        if (ranking->settings[i].scored)
            extent_widen(&whole, scores[count++] = ranking->settings[i].mean);
    landscape->typical_gap = fabs(scores[count / 2] - scores[0]);
    Extent extent = extent_without_outliers(whole, scores, count, false);
    extent_widen(&extent, ranking->settings->mean);
    landscape->scores =
        axis_over(extent, !ranking->higher_is_better && extent.high > 4 * extent.low,
                  landscape->notation, 0.06);
}

/* A cell's colour, in percent: 100 for the best score and 50 for the median, so that a few very bad
 * scores do not flatten the rest. */
static int heat_of(const Landscape *landscape, int rank)
{
    const Ranking *ranking = landscape->ranking;
    double gap = ranking->settings[rank].mean - ranking->settings->mean;
    gap = ranking->higher_is_better ? -gap : gap;
    return gap <= 0 ? 100 : (int)lround(100 / (1 + pow(gap / landscape->typical_gap, 1.5)));
}

static const char *tip_of(const Landscape *landscape, int rank)
{
    Page *page = landscape->page;
    const Setting *setting = &landscape->ranking->settings[rank];
    return arena_format(&page->arena, "%s: %s, %s",
                        escaped(page, setting_label(&page->arena, landscape->ranking, rank)),
                        value_text(setting->mean, landscape->notation).text,
                        escaped(page, setting->status));
}

/* The rank of the best setting in the cell, or -1. */
static int best_in(const Landscape *landscape, int row, int column)
{
    for (int rank = 0; rank < landscape->ranking->count; rank++)
        if (landscape->down->level_of[rank] == row && landscape->across->level_of[rank] == column)
            return rank;
    return -1;
}

static void show_cell(const Landscape *landscape, int rank)
{
    Page *page = landscape->page;
    const Setting *setting = rank < 0 ? NULL : &landscape->ranking->settings[rank];
    if (setting && setting->scored) {
        int heat = heat_of(landscape, rank);
        page_print(page, "<td class='scored%s%s' style='--heat:%d%%' title='%s'>%s",
                   heat > 66   ? " strong"
                   : heat > 48 ? " warm"
                               : "",
                   rank ? "" : " best", heat, tip_of(landscape, rank),
                   value_text(setting->mean, landscape->notation).text);
    } else {
        page_print(page, "<td class=blank>");
    }
    if (setting && strcmp(setting->status, "finished") != 0)
        page_print(page, "<small>%s</small>", escaped(page, setting->status));
}

static void show_ramp(const Landscape *landscape)
{
    page_print(landscape->page,
               "<p class=note>worse<span class=ramp></span>better; the best is "
               "ringed.%s</p>",
               landscape->count > 2 ? " The other keys vary too, and the best shows." : "");
}

static void show_heat_map(const Landscape *landscape)
{
    Page *page = landscape->page;
    const Dimension *across = landscape->across;
    const Dimension *down = landscape->down;
    figure_begin(page,
                 arena_format(&page->arena, "%s by %s", escaped(page, across->key),
                              escaped(page, down->key)),
                 landscape->metric);
    page_print(page, "<div class=scroll><table class=heat style='--row:%dpx'>",
               (int)larger(30, smaller(72, 210 / down->count)));
    page_print(page, "<tr><th><th class=name colspan=%d>%s<tr><th class=name>%s", across->count,
               escaped(page, across->key), escaped(page, down->key));
    for (int column = 0; column < across->count; column++)
        page_print(page, "<th>%s", escaped(page, across->levels[column].text));
    for (int row = 0; row < down->count; row++) {
        page_print(page, "\n<tr><th>%s", escaped(page, down->levels[row].text));
        for (int column = 0; column < across->count; column++)
            show_cell(landscape, best_in(landscape, row, column));
    }
    page_print(page, "</table></div>");
    show_ramp(landscape);
    figure_end(page);
}

/* A score beyond the axis is an arrow at its end. */
static void draw_score(const Chart *chart, const char *classes, Point point, const char *tip)
{
    double place = axis_place(&chart->y, point.y);
    if (place < 0 || place > 1)
        chart_sign(chart, classes, point, place < 0 ? "▼" : "▲", tip);
    else
        chart_dot(chart, classes, point, tip);
}

static Chart begin_scores(const Landscape *landscape, const Dimension *dimension)
{
    Page *page = landscape->page;
    const char *key = escaped(page, dimension->key);
    figure_begin(page, arena_format(&page->arena, "%s by %s", landscape->metric, key), NULL);
    Chart chart = {page, dimension_axis(dimension), landscape->scores};
    chart_begin(&chart, "tall", key);
    return chart;
}

/* The rows of the heat map, a line each. */
static void show_rows(const Landscape *landscape)
{
    Page *page = landscape->page;
    const Dimension *down = landscape->down;
    Chart chart = begin_scores(landscape, landscape->across);
    for (int row = 0; row < down->count; row++) {
        Point points[MOST_GRID_LEVELS];
        int ranks[MOST_GRID_LEVELS];
        int count = 0;
        for (int column = 0; column < landscape->across->count; column++) {
            int rank = ranks[count] = best_in(landscape, row, column);
            if (rank >= 0 && landscape->ranking->settings[rank].scored)
                points[count++] = (Point){dimension_value(landscape->across, rank),
                                          landscape->ranking->settings[rank].mean};
        }
        chart_line(&chart, colour_class(row).text, points, count, NULL);
        for (int i = 0; i < count; i++)
            draw_score(&chart, colour_class(row).text, points[i], tip_of(landscape, ranks[i]));
    }
    chart_end(&chart);
    page_print(page, "<p class=legend><span class=note>%s</span>", escaped(page, down->key));
    for (int row = 0; row < down->count; row++)
        legend_entry(page, colour_class(row).text, escaped(page, down->levels[row].text));
    page_print(page, "</p>");
    figure_end(page);
}

/* Of very many settings, the leading ones and an even sample of the rest. */
static bool is_drawn(const Landscape *landscape, int rank)
{
    return rank < MOST_TIPS || rank % divide_up(landscape->ranking->count, MOST_DOTS) == 0;
}

static void show_scatter(const Landscape *landscape, const Dimension *dimension)
{
    Chart chart = begin_scores(landscape, dimension);
    for (int rank = landscape->ranking->count - 1; rank >= 0; rank--) {
        const Setting *setting = &landscape->ranking->settings[rank];
        bool has_finished = strcmp(setting->status, "finished") == 0;
        if (setting->scored && is_drawn(landscape, rank))
            draw_score(&chart,
                       !rank          ? "c1"
                       : has_finished ? "c0"
                                      : "grey",
                       (Point){dimension_value(dimension, rank), setting->mean},
                       rank < MOST_TIPS ? tip_of(landscape, rank) : NULL);
    }
    chart_end(&chart);
    page_print(landscape->page, "<p class=legend>");
    legend_entry(landscape->page, "c1", "the best");
    legend_entry(landscape->page, "c0", "finished");
    legend_entry(landscape->page, "grey", "not finished");
    page_print(landscape->page, "</p>");
    figure_end(landscape->page);
}

static void show_heat_dots(const Landscape *landscape)
{
    Page *page = landscape->page;
    const char *across = escaped(page, landscape->across->key);
    figure_begin(
        page, arena_format(&page->arena, "%s by %s", escaped(page, landscape->down->key), across),
        landscape->metric);
    Chart chart = {page, dimension_axis(landscape->across), dimension_axis(landscape->down)};
    chart_begin(&chart, "tall", across);
    for (int rank = landscape->ranking->count - 1; rank >= 0; rank--) {
        const Setting *setting = &landscape->ranking->settings[rank];
        if (!is_drawn(landscape, rank))
            continue;
        Point point = {dimension_value(landscape->across, rank),
                       dimension_value(landscape->down, rank)};
        const char *tip = rank < MOST_TIPS ? tip_of(landscape, rank) : NULL;
        if (setting->scored) {
            page_print(page, "<g style='--heat:%d%%'>", heat_of(landscape, rank));
            chart_dot(&chart, rank ? "scored" : "scored best", point, tip);
            page_print(page, "</g>");
        } else if (words_include("diverged failed", setting->status)) {
            chart_sign(&chart, "c4", point, "✕", tip);
        }
    }
    chart_end(&chart);
    show_ramp(landscape);
    figure_end(page);
}

static bool is_grid(const Landscape *landscape)
{
    int rows = landscape->down->count;
    int columns = landscape->across->count;
    return larger(rows, columns) <= MOST_GRID_LEVELS &&
           2 * rows * columns <= 3 * landscape->ranking->count;
}

void show_landscape(Page *page, const Ranking *ranking)
{
    Landscape landscape = {page, ranking, ranking_notation(ranking),
                           escaped(page, ranking->manifest->metric),
                           .dimensions = ARENA_NEW(&page->arena, Dimension, ranking->key_count)};
    if (ranking->count < 2 || !ranking->settings->scored)
        return;
    for (int key = 0; key < ranking->key_count; key++) {
        landscape.dimensions[landscape.count] = dimension_of(&page->arena, ranking, key);
        landscape.count += landscape.dimensions[landscape.count].count > 1;
    }
    measure_scores(&landscape);
    page_section(page, "What the keys do", NULL);
    if (landscape.count > 1)
        choose_pair(&landscape);
    bool has_map = landscape.count > 1 && is_grid(&landscape);
    bool has_rows = has_map && landscape.down->count <= CHART_COLOURS;
    page_print(page, "<div class='grid landscape%s'>\n", has_map ? " wide" : "");
    if (has_map)
        show_heat_map(&landscape);
    else if (landscape.count > 1)
        show_heat_dots(&landscape);
    if (has_rows)
        show_rows(&landscape);
    for (int i = 0; i < smaller(landscape.count, MOST_KEYS); i++) {
        const Dimension *dimension = &landscape.dimensions[i];
        if (!has_rows || (dimension != landscape.across && dimension != landscape.down))
            show_scatter(&landscape, dimension);
    }
    page_print(page, "</div>");
    page_section_end(page);
}
