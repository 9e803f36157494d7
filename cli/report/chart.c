#include "cli/report/chart.h"

#include <math.h>

/* Lines are drawn on a square of this many units, which is then stretched. */
enum { GRID = 1000 };

void figure_begin(Page *page, const char *title, const char *remark)
{
    page_print(page, "<figure><figcaption><b>%s</b><span>%s</span></figcaption>\n", title,
               remark ? remark : "");
}

void figure_end(Page *page)
{
    page_print(page, "</figure>\n");
}

void legend_entry(Page *page, const char *classes, const char *name)
{
    page_print(page, "<span class='key %s'><i></i>%s</span>", classes, name);
}

ShortText colour_class(int index)
{
    return index < CHART_COLOURS ? short_text("c%d", index) : short_text("grey");
}

/* From the top left, in fractions of the chart, and at most `beyond` outside it. */
static Point locate(const Chart *chart, Point point, double beyond)
{
    return (Point){fmin(fmax(axis_place(&chart->x, point.x), -beyond), 1 + beyond),
                   fmin(fmax(1 - axis_place(&chart->y, point.y), -beyond), 1 + beyond)};
}

void chart_begin(const Chart *chart, const char *classes, const char *x_label)
{
    Page *page = chart->page;
    page_print(page, "<svg class='chart %s' role=img><g class=y>", classes);
    for (int i = 0; i < chart->y.tick_count; i++) {
        const Tick *tick = &chart->y.ticks[i];
        double y = 100 * (1 - axis_place(&chart->y, tick->value));
        page_print(page, "<line x2='100%%' y1='%.1f%%' y2='%.1f%%'/>", y, y);
        page_print(page, "<text x=-8 y='%.1f%%'>%s</text>", y, escaped(page, tick->label.text));
    }
    page_print(page, "</g><g class=x><line x2='100%%' y1='100%%' y2='100%%'/>");
    for (int i = 0; i < chart->x.tick_count; i++)
        page_print(page, "<text x='%.1f%%' y='100%%' dy=17>%s</text>",
                   100 * axis_place(&chart->x, chart->x.ticks[i].value),
                   escaped(page, chart->x.ticks[i].label.text));
    page_print(page, "<text class=label x='50%%' y='100%%' dy=35>%s</text></g>\n", x_label);
}

void chart_end(const Chart *chart)
{
    page_print(chart->page, "</svg>\n");
}

static void close_with_tip(Page *page, const char *element, const char *tip)
{
    if (tip)
        page_print(page, "<title>%s</title>", tip);
    page_print(page, "</%s>", element);
}

void chart_line(const Chart *chart, const char *classes, const Point *points, int count,
                const char *tip)
{
    if (count < 2)
        return;
    Page *page = chart->page;
    page_print(page, "<svg viewBox='0 0 %d %d' preserveAspectRatio=none>", GRID, GRID);
    page_print(page, "<path class='%s' d='m", classes);
    long x = 0;
    long y = 0;
    for (int i = 0; i < count; i++) {
        Point place = locate(chart, points[i], 9);
        long across = lround(GRID * place.x) - x;
        long down = lround(GRID * place.y) - y;
        page_print(page, "% ld% ld", across, down);
        x += across;
        y += down;
    }
    page_print(page, "'>");
    close_with_tip(page, "path", tip);
    page_print(page, "</svg>\n");
}

void chart_dot(const Chart *chart, const char *classes, Point point, const char *tip)
{
    Point place = locate(chart, point, 0);
    page_print(chart->page, "<circle class='%s' cx='%.1f%%' cy='%.1f%%' r=3.5>", classes,
               100 * place.x, 100 * place.y);
    close_with_tip(chart->page, "circle", tip);
}

void chart_sign(const Chart *chart, const char *classes, Point point, const char *sign,
                const char *tip)
{
    Point place = locate(chart, point, 0);
    page_print(chart->page, "<text class='sign %s' x='%.1f%%' y='%.1f%%'>%s", classes,
               100 * place.x, 100 * place.y, sign);
    close_with_tip(chart->page, "text", tip);
}
