/* The confusion matrix, as a table. A cell's colour goes by its share of its row. */
#include "cli/report/sections.h"

#include <math.h>

enum {
    MOST_ROOMY_CLASSES = 12, /* with more, a cell has room for only two digits */
    MOST_LEVEL_NAMES = 4,    /* with more, the columns' names stand on end */
    MOST_DENSE_COUNT = 99,
};

typedef struct ConfusionView {
    const json_t *matrix;
    const char **names; /* as HTML */
    int *shown;         /* the classes that are true or predicted of some sample */
    int count;
} ConfusionView;

static double cell_at(const json_t *matrix, size_t label, size_t predicted)
{
    return fmax(json_number_value(json_array_get(json_array_get(matrix, label), predicted)), 0);
}

static void show_cell(Page *page, const ConfusionView *view, int label, int predicted, double total)
{
    double samples = cell_at(view->matrix, label, predicted);
    bool is_roomy = view->count <= MOST_ROOMY_CLASSES;
    if (samples == 0) {
        page_print(page, is_roomy ? "<td>0" : "<td>");
        return;
    }
    /* The root lets one mistake among many samples show. */
    double heat = label == predicted ? samples / total : sqrt(samples / total);
    ShortText count = value_text(samples, NOTATION_COUNT);
    ShortText share = short_text("%.1f%%", 100 * samples / total);
    page_print(page, "<td class='%s%s' style='--heat:%.0f%%' title='%s as %s: %s (%s)'>",
               label == predicted ? "right" : "wrong", heat > 0.7 ? " strong" : "", 12 + 88 * heat,
               view->names[label], view->names[predicted], count.text, share.text);
    if (is_roomy)
        page_print(page, "%s<small>%s</small>", count.text, share.text);
    else if (samples <= MOST_DENSE_COUNT)
        page_print(page, "%s", count.text);
}

static void show_row(Page *page, const ConfusionView *view, int label)
{
    double total = 0;
    for (int i = 0; i < view->count; i++)
        total += cell_at(view->matrix, label, view->shown[i]);
    page_print(page, "\n<tr><th title='%s'><div>%s</div>", view->names[label], view->names[label]);
    for (int i = 0; i < view->count; i++)
        show_cell(page, view, label, view->shown[i], total);
}

void show_confusion(Page *page, const json_t *matrix, const json_t *names)
{
    int classes = (int)json_array_size(names);
    if (!classes || classes > MAX_CONFUSION_CLASSES || json_array_size(matrix) != (size_t)classes)
        return;
    ConfusionView view = {matrix, ARENA_NEW(&page->arena, const char *, classes),
                          ARENA_NEW(&page->arena, int, classes), 0};
    for (int c = 0; c < classes; c++) {
        view.names[c] = escaped(page, json_string_value(json_array_get(names, c)));
        double samples = 0;
        for (int other = 0; other < classes; other++)
            samples += cell_at(matrix, c, other) + cell_at(matrix, other, c);
        if (samples > 0)
            view.shown[view.count++] = c;
    }
    figure_begin(page, "Confusion matrix", "rows are true classes, and columns predicted ones");
    page_print(page, "<div class=pan><table class='confusion%s%s'><tr><th>",
               view.count > MOST_LEVEL_NAMES ? " upright" : "",
               view.count > MOST_ROOMY_CLASSES ? " dense" : "");
    for (int i = 0; i < view.count; i++)
        page_print(page, "<th><div>%s</div>", view.names[view.shown[i]]);
    for (int i = 0; i < view.count; i++)
        show_row(page, &view, view.shown[i]);
    page_print(page, "</table></div>");
    figure_end(page);
}
