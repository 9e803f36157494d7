/* A chart as SVG. Places are percentages, so it fills any width and its text keeps its size. */
#pragma once

#include "cli/report/axis.h"

enum { CHART_COLOURS = 8 };

typedef struct Chart {
    Page *page;
    ChartAxis x;
    ChartAxis y;
} Chart;

typedef struct Point {
    double x;
    double y;
} Point;

/* A card for charts. Like every text below, `title` and `remark` are HTML. */
void figure_begin(Page *page, const char *title, const char *remark);
void figure_end(Page *page);
void legend_entry(Page *page, const char *classes, const char *name);

/* The class of series `index`: a colour for the first few, then grey. */
ShortText colour_class(int index);

void chart_begin(const Chart *chart, const char *classes, const char *x_label);
void chart_end(const Chart *chart);

/* A `tip` shows under the pointer, and may be NULL. Lines are cut off at the edge, where dots and
 * signs stop. A line of the class "band" is filled. */
void chart_line(const Chart *chart, const char *classes, const Point *points, int count,
                const char *tip);
void chart_dot(const Chart *chart, const char *classes, Point point, const char *tip);
void chart_sign(const Chart *chart, const char *classes, Point point, const char *sign,
                const char *tip);
