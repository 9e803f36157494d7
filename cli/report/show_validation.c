/* A run's last validation, from summary.json and validation.json. */
#include "cli/report/sections.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>

enum {
    MOST_CLASSES = 12,
    MOST_ROWS = 20,
    MOST_CHARTS = 4,
};

typedef struct ReportClass {
    const json_t *score;
    double value;
    int index;
} ReportClass;

static int compare_classes(const void *left, const void *right)
{
    const ReportClass *a = left;
    const ReportClass *b = right;
    return a->value != b->value ? (a->value < b->value ? -1 : 1) : a->index - b->index;
}

static void show_classes(Page *page, const json_t *list)
{
    int count = (int)json_array_size(list);
    if (!count)
        return;
    /* Where a sample may have several classes, one's accuracy says little, and is not given. */
    bool has_accuracy = json_object_get(json_array_get(list, 0), "accuracy");
    const char *key = has_accuracy ? "accuracy" : "f1";
    ReportClass *classes = ARENA_NEW(&page->arena, ReportClass, count);
    for (int i = 0; i < count; i++) {
        const json_t *score = json_array_get(list, i);
        classes[i] = (ReportClass){score, fmax(json_number_at(score, key), 0), i};
    }
    qsort(classes, count, sizeof *classes, compare_classes);
    figure_begin(page, has_accuracy ? "Validation accuracy by class" : "Validation F1 by class",
                 count > MOST_CLASSES
                     ? arena_format(&page->arena, "the weakest %d of %d", MOST_CLASSES, count)
                     : "the weakest first");
    page_print(page, "<div class='bars classes'>");
    for (int i = 0; i < smaller(count, MOST_CLASSES); i++)
        page_print(
            page,
            "<span>%s</span><div class=bar><span class=c0 style='width:%.1f%%'></span></div>"
            "<b>%s</b>\n",
            escaped(page, json_text_at(classes[i].score, "class")), 100 * classes[i].value,
            value_text(classes[i].value, has_accuracy ? NOTATION_PERCENT : NOTATION_NUMBER).text);
    page_print(page, "</div>");
    figure_end(page);
}

static void show_scores(Page *page, const json_t *valid)
{
    figure_begin(page, "Metrics", NULL);
    page_print(page, "<table class=scores>");
    for (const Metric *const *row = all_metrics; *row; row++) {
        /* A task lists some as null that it never has. */
        bool has = (*row)->needs_predictions ? json_object_get(valid, (*row)->name)
                                             : json_member(valid, (*row)->name);
        if (!has ||
            (int64_t)json_array_size(json_object_get(valid, "classes")) < (*row)->min_outputs)
            continue;
        page_print(page, "<tr><th>%c%s<td class=number>%s\n", toupper(*(*row)->words),
                   (*row)->words + 1,
                   value_text(json_number_at(valid, (*row)->name), metric_notation(*row)).text);
    }
    page_print(page, "</table>");
    figure_end(page);
}

/* From two lists of numbers. */
static int read_points(Point **points, Page *page, const json_t *object, const char *x_key,
                       const char *y_key)
{
    const json_t *xs = json_object_get(object, x_key);
    const json_t *ys = json_object_get(object, y_key);
    int count = (int)json_array_size(xs);
    *points = ARENA_NEW(&page->arena, Point, count);
    for (int i = 0; i < count; i++)
        (*points)[i] = (Point){json_number_value(json_array_get(xs, i)),
                               json_number_value(json_array_get(ys, i))};
    return count;
}

/* Both axes are the same, with their diagonal. */
static Chart begin_square_chart(Page *page, Extent extent, double margin, const char *x_label)
{
    ChartAxis axis = axis_over(extent, false, NOTATION_NUMBER, margin);
    Chart chart = {page, axis, axis};
    chart_begin(&chart, "square", x_label);
    const Point ends[] = {{axis.extent.low, axis.extent.low}, {axis.extent.high, axis.extent.high}};
    chart_line(&chart, "grey dashed", ends, COUNT_OF(ends), NULL);
    return chart;
}

static const char *curve_name(Page *page, const json_t *curve)
{
    return arena_format(&page->arena, "%s %s", escaped(page, json_text_at(curve, "class")),
                        value_text(json_number_at(curve, "auroc"), NOTATION_NUMBER).text);
}

static void show_roc(Page *page, const json_t *curves, int classes)
{
    int count = (int)smaller((int64_t)json_array_size(curves), CHART_COLOURS);
    if (!count)
        return;
    const char *remark = "true positive rate, with each AUROC";
    if (classes > CHART_COLOURS)
        remark = arena_format(&page->arena, "true positive rate of the weakest %d of %d", count,
                              classes);
    figure_begin(page, count > 1 ? "ROC curves" : "ROC curve", remark);
    Chart chart = begin_square_chart(page, (Extent){0, 1}, 0.01, "false positive rate");
    for (int i = count - 1; i >= 0; i--) {
        const json_t *curve = json_array_get(curves, i);
        Point *points;
        int length =
            read_points(&points, page, curve, "false_positive_rates", "true_positive_rates");
        chart_line(&chart, colour_class(i).text, points, length, curve_name(page, curve));
    }
    chart_end(&chart);
    page_print(page, "<p class=legend>");
    for (int i = 0; i < count; i++)
        legend_entry(page, colour_class(i).text, curve_name(page, json_array_get(curves, i)));
    page_print(page, "</p>");
    figure_end(page);
}

static void show_scatter(Page *page, const json_t *scatter, double samples)
{
    Point *points;
    int count = read_points(&points, page, scatter, "labels", "predicted");
    Extent extent = EXTENT_EMPTY;
    for (int i = 0; i < count; i++) {
        extent_widen(&extent, points[i].x);
        extent_widen(&extent, points[i].y);
    }
    const char *title = "Predicted against true";
    if (json_text_at(scatter, "output"))
        title = arena_format(&page->arena, "%s: %s", title,
                             escaped(page, json_text_at(scatter, "output")));
    figure_begin(page, title,
                 count < samples ? arena_format(&page->arena, "%d of the samples", count) : NULL);
    Chart chart = begin_square_chart(page, extent, 0.04, "true");
    for (int i = 0; i < count; i++)
        chart_dot(&chart, "c0", points[i], NULL);
    chart_end(&chart);
    figure_end(page);
}

/* A cell of a name or a number. A sample may have no class at all. */
static void show_value(Page *page, const json_t *value)
{
    const char *text = json_string_value(value);
    if (json_is_number(value))
        page_print(page, "<td class=number>%.6g", json_number_value(value));
    else
        page_print(page, "<td>%s", escaped(page, text && *text ? text : NULL));
}

static void show_confused(Page *page, const json_t *pairs)
{
    if (!json_array_size(pairs))
        return;
    figure_begin(page, "Most often confused", NULL);
    page_print(
        page,
        "<div class=pan><table class=confused><tr><th>True<th>Predicted<th class=number>Samples");
    for (size_t i = 0; i < json_array_size(pairs) && i < MOST_ROWS; i++) {
        const json_t *pair = json_array_get(pairs, i);
        page_print(page, "\n<tr>");
        show_value(page, json_object_get(pair, "label"));
        show_value(page, json_object_get(pair, "predicted"));
        page_print(page, "<td class=number>%s",
                   value_text(json_number_at(pair, "samples"), NOTATION_COUNT).text);
    }
    page_print(page, "</table></div>");
    figure_end(page);
}

static void show_mistakes_heading(Page *page, const json_t *first)
{
    const char *align = json_is_number(json_object_get(first, "label")) ? " class=number" : "";
    bool names_output = json_object_get(first, "output");
    page_print(page, "<tr><th>Sample<th%s>True<th%s>Predicted", align, align);
    if (names_output)
        page_print(page, "<th>Farthest off");
    if (json_object_get(first, "probability"))
        page_print(page, "<th class=number>%s", names_output ? "Its probability" : "Probability");
}

static void show_mistakes(Page *page, const json_t *mistakes, bool has_one_class)
{
    int count = (int)smaller((int64_t)json_array_size(mistakes), MOST_ROWS);
    if (!count)
        return;
    const char *names[MOST_ROWS];
    for (int i = 0; i < count; i++) {
        names[i] = json_text_at(json_array_get(mistakes, i), "sample");
        names[i] = names[i] ? names[i] : "";
    }
    size_t common = common_folder(names, count);
    page_print(page, "<div class=grid>");
    figure_begin(page, "Worst mistakes",
                 has_one_class ? "by the probability of the true class" : "by the largest error");
    page_print(page, "<div class=pan><table class=mistakes>");
    show_mistakes_heading(page, json_array_get(mistakes, 0));
    for (int i = 0; i < count; i++) {
        const json_t *mistake = json_array_get(mistakes, i);
        page_print(page, "\n<tr><td title='%s'>%s", escaped(page, names[i]),
                   escaped(page, names[i] + common));
        show_value(page, json_object_get(mistake, "label"));
        show_value(page, json_object_get(mistake, "predicted"));
        if (json_object_get(mistake, "output"))
            show_value(page, json_object_get(mistake, "output"));
        if (json_object_get(mistake, "probability"))
            page_print(page, "<td class=number>%s",
                       value_text(json_number_at(mistake, "probability"), NOTATION_NUMBER).text);
    }
    page_print(page, "</table></div>");
    figure_end(page);
    page_print(page, "</div>");
}

void show_validation(Page *page, const Record *record)
{
    const json_t *valid = json_object_get(record->summary, "valid");
    const json_t *classes = json_object_get(valid, "classes");
    json_auto_t *details = valid ? folder_read_json(record->path, FILE_VALIDATION) : NULL;
    int class_count = (int)json_array_size(classes);
    if (!details && !class_count)
        return;
    page_section(page, "Validation",
                 arena_format(&page->arena, "The last one, of %s samples.",
                              value_text(json_number_at(valid, "samples"), NOTATION_COUNT).text));
    page_print(page, "<div class='grid wide'>");
    show_confusion(page, json_object_get(valid, "confusion"),
                   json_object_get(details, "class_names"));
    show_roc(page, json_object_get(details, "roc"), class_count);
    const json_t *scatters = json_object_get(details, "scatters");
    for (size_t i = 0; i < json_array_size(scatters) && i < MOST_CHARTS; i++)
        show_scatter(page, json_array_get(scatters, i), json_number_at(valid, "samples"));
    const json_t *confused = json_object_get(details, "confused");
    /* A small matrix shows them at a glance. */
    if (class_count > MOST_CLASSES || !json_object_get(valid, "confusion"))
        show_confused(page, confused);
    show_classes(page, classes);
    if (details)
        show_scores(page, valid);
    page_print(page, "</div>");
    show_mistakes(page, json_object_get(details, "mistakes"), confused);
    page_section_end(page);
}
