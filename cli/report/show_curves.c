/* The metrics over time. Each chart is drawn for every choice of axes, and CSS shows one. */
#include "cli/report/sections.h"

#include <ctype.h>
#include <math.h>

enum { MOST_DOTS = 48 };

typedef struct Panel {
    const char *title;
    Quantity quantity;
    Notation notation;
    bool has_outliers; /* and so a logarithmic axis too */
    bool adds_validation;
} Panel;

static const struct {
    const char *name;
    const char *label;
    Notation notation;
} measures[] = {
    [BY_SAMPLES] = {"samples", "samples", NOTATION_COUNT},
    [BY_STEPS] = {"steps", "steps", NOTATION_COUNT},
    [BY_SECONDS] = {"time", "training time", NOTATION_CLOCK},
};

typedef struct Series {
    const ReportedRun *run;
    const Curve *curve;
    const char *name;
    int colour;
    bool validates;
} Series;

typedef struct Plot {
    const Panel *panel;
    Series series[RUNS_DRAWN];
    int count;
} Plot;

static void add_series(Plot *plot, const ReportedRun *run, Quantity quantity, const char *name,
                       int colour)
{
    if (run->curves[quantity].count)
        plot->series[plot->count++] =
            (Series){run, &run->curves[quantity], name, colour, is_validation(quantity)};
}

static Plot plot_of(Page *page, const Panel *panel, const Runs *runs)
{
    Plot plot = {.panel = panel};
    for (int i = 0; i < smaller(runs->count, RUNS_DRAWN); i++)
        add_series(&plot, &runs->runs[i], panel->quantity,
                   runs->count == 1 ? "training" : escaped(page, runs->runs[i].name), i);
    if (panel->adds_validation)
        add_series(&plot, runs->runs, panel->quantity + VALID_LOSS - TRAIN_LOSS, "validation", 1);
    return plot;
}

/* Neither a run that diverged nor a spike may flatten the rest, but where curves begin, and where
 * they fall to, is shown. */
static Extent value_extent(const Plot *plot, bool logarithmic)
{
    bool has_sound_run = false;
    for (int i = 0; i < plot->count; i++)
        has_sound_run = has_sound_run || !run_diverged(plot->series[i].run);
    ScratchArena arena = {0};
    Extent whole = EXTENT_EMPTY;
    Extent starts = EXTENT_EMPTY;
    double *values = NULL;
    int count = 0;
    for (int i = 0; i < plot->count; i++) {
        const Curve *curve = plot->series[i].curve;
        if (plot->panel->has_outliers && has_sound_run && run_diverged(plot->series[i].run))
            continue;
        for (const CurveBucket *bucket = curve->buckets; bucket < curve->buckets + curve->count;
             bucket++) {
            const double ends[] = {bucket->low, bucket->high};
            for (int end = 0; end < COUNT_OF(ends); end++) {
                if (logarithmic && ends[end] <= 0)
                    continue;
                extent_widen(&whole, ends[end]);
                ARENA_APPEND(&arena, values, count, ends[end]);
            }
        }
        if (curve->first > 0 && plot->panel->quantity != NOISE_SCALE) {
            extent_widen(&starts, curve->first);
            if (curve->last > 0 && plot->panel->quantity != LEARNING_RATE)
                extent_widen(&starts, fmin(curve->first, curve->last));
        }
    }
    if (plot->panel->has_outliers) {
        whole = extent_without_outliers(whole, values, count, logarithmic);
        /* A decay to nothing would take up most of the decades. */
        if (logarithmic && plot->panel->quantity == LEARNING_RATE)
            whole.low = fmax(whole.low, 1e-5 * whole.high);
        extent_widen(&whole, starts.low);
        extent_widen(&whole, starts.high);
    } else if (!quantity_metric(plot->panel->quantity)) {
        extent_widen(&whole, 0);
    }
    return whole;
}

static const char *tip_of(Page *page, const Plot *plot, const Series *series, const char *what,
                          double value, const CurveBucket *bucket)
{
    return arena_format(&page->arena, "%s: %s%s %s step %s", series->name, what,
                        value_text(value, plot->panel->notation).text,
                        bucket->count > 1 ? "near" : "at",
                        value_text(round(bucket->at[BY_STEPS]), NOTATION_COUNT).text);
}

static void draw_signs(const Chart *chart, const Plot *plot, const Series *series, Measure measure)
{
    const Curve *curve = series->curve;
    const CurveBucket *peak = curve->buckets;
    for (int i = 1; i < curve->count; i++)
        peak = curve->buckets[i].high > peak->high ? &curve->buckets[i] : peak;
    ShortText colour = colour_class(series->colour);
    const CurveBucket *end = &curve->buckets[curve->count - 1];
    if (run_diverged(series->run) && !series->validates)
        chart_sign(chart, colour.text, (Point){end->at[measure], end->mean}, "✕",
                   tip_of(chart->page, plot, series, "diverged after ", curve->last, end));
    else if (peak->high > chart->y.extent.high && series->colour < CHART_COLOURS)
        chart_sign(chart, colour.text, (Point){peak->at[measure], peak->high}, "▲",
                   tip_of(chart->page, plot, series, "peak of ", peak->high, peak));
}

static void draw_series(const Chart *chart, const Plot *plot, const Series *series, Measure measure)
{
    ScratchArena arena = {0};
    const Curve *curve = series->curve;
    ShortText colour = colour_class(series->colour);
    bool is_prominent = series->colour < CHART_COLOURS;
    int outline = 2 * curve->count;
    Point *points = ARENA_NEW(&arena, Point, outline);
    for (int i = 0; i < curve->count; i++) {
        const CurveBucket *bucket = &curve->buckets[i];
        points[i] = (Point){bucket->at[measure], bucket->high};
        points[outline - 1 - i] = (Point){bucket->at[measure], bucket->low};
    }
    if (curve->width > 1 && is_prominent)
        chart_line(chart, arena_format(&arena, "band %s", colour.text), points, outline, NULL);
    for (int i = 0; i < curve->count; i++)
        points[i].y = curve->buckets[i].mean;
    chart_line(chart, colour.text, points, curve->count, series->name);
    bool has_dots = series->validates && is_prominent &&
                    curve->count * smaller(plot->count, CHART_COLOURS) <= MOST_DOTS;
    for (int i = 0; (has_dots || curve->count == 1) && i < curve->count; i++)
        chart_dot(chart, colour.text, points[i],
                  tip_of(chart->page, plot, series, "", points[i].y, &curve->buckets[i]));
    draw_signs(chart, plot, series, measure);
}

static void draw_plot(Page *page, const Plot *plot, bool logarithmic)
{
    Chart chart = {page, .y = axis_over(value_extent(plot, logarithmic), logarithmic,
                                        plot->panel->notation, 0.04)};
    const char *scale = !plot->panel->has_outliers ? "" : logarithmic ? " log" : " linear";
    for (Measure measure = 0; measure < MEASURE_COUNT; measure++) {
        Extent reach = {0, 0};
        for (int i = 0; i < plot->count; i++)
            extent_widen(&reach, plot->series[i].run->reached[measure]);
        chart.x = axis_over(reach, false, measures[measure].notation, 0);
        chart_begin(&chart, arena_format(&page->arena, "%s%s", measures[measure].name, scale),
                    measures[measure].label);
        /* The first run is the one to see, and validation lies over training. */
        for (int i = 0; i < plot->count; i++)
            draw_series(&chart, plot,
                        &plot->series[plot->panel->adds_validation ? i : plot->count - 1 - i],
                        measure);
        chart_end(&chart);
    }
}

static bool is_worth_showing(const Plot *plot)
{
    const Metric *metric = quantity_metric(plot->panel->quantity);
    int successor = metric ? metric_find(all_metrics, metric->superseded_by) : -1;
    for (int i = 0; i < plot->count; i++)
        if (successor < 0 || !plot->series[i].run->curves[TRAIN_LOSS + successor].count)
            return true;
    return false;
}

static void show_panel(Page *page, const Runs *runs, Panel panel)
{
    Plot plot = plot_of(page, &panel, runs);
    if (!is_worth_showing(&plot))
        return;
    const Series *last = &plot.series[plot.count - 1];
    const char *remark =
        arena_format(&page->arena, "%s %s", last->validates ? "validation" : "last",
                     value_text(last->curve->last, panel.notation).text);
    figure_begin(page, panel.title, runs->count == 1 ? remark : NULL);
    draw_plot(page, &plot, false);
    if (panel.has_outliers)
        draw_plot(page, &plot, true);
    figure_end(page);
}

static void show_metric(Page *page, const Runs *runs, const char *prefix, Quantity quantity)
{
    const Metric *metric = quantity_metric(quantity);
    char *title = arena_format(&page->arena, "%s%s", prefix, metric->words);
    title[0] = (char)toupper(title[0]);
    show_panel(page, runs,
               (Panel){title, quantity, metric_notation(metric), !metric->higher_is_better,
                       runs->count == 1});
}

/* One run has training and validation in one chart. Several have the training loss, and of the
 * other metrics validation if they can. */
static void show_metrics(Page *page, const Runs *runs)
{
    if (runs->count == 1) {
        for (int i = 0; i < KNOWN_METRICS; i++)
            show_metric(page, runs, "", TRAIN_LOSS + i);
        return;
    }
    show_metric(page, runs, "Training ", TRAIN_LOSS);
    for (int i = 0; i < KNOWN_METRICS; i++)
        show_metric(page, runs, "Validation ", VALID_LOSS + i);
    for (int i = 1; i < KNOWN_METRICS; i++)
        if (all_metrics[i]->prominence == SHOWN_EVERYWHERE && !runs_have(runs, VALID_LOSS + i))
            show_metric(page, runs, "Training ", TRAIN_LOSS + i);
}

static void show_switch(Page *page, const char *label, const char *const *choices, int count)
{
    page_print(page, "<span class=switch role=radiogroup aria-label='%s'>", label);
    for (int i = 0; i < count; i++)
        page_print(page, "<label><input type=radio name=switch%d value=%s%s>%s</label>",
                   page->switches, choices[i], i ? "" : " checked", choices[i]);
    page_print(page, "</span>\n");
    page->switches++;
}

static void show_controls(Page *page, const Runs *runs)
{
    page_print(page, "<div class=controls>");
    const char *names[MEASURE_COUNT];
    for (int i = 0; i < MEASURE_COUNT; i++)
        names[i] = measures[i].name;
    show_switch(page, "Horizontal axis", names, MEASURE_COUNT);
    show_switch(page, "Vertical axis", (const char *[]){"log", "linear"}, 2);
    page_print(page, "<span class=legend>");
    if (runs->count == 1) {
        legend_entry(page, "c0", "training");
        if (runs_have(runs, VALID_LOSS))
            legend_entry(page, "c1", "validation");
    }
    for (int i = 0; runs->count > 1 && i < smaller(runs->count, CHART_COLOURS); i++)
        legend_entry(page, colour_class(i).text, escaped(page, runs->runs[i].name));
    if (runs->count > CHART_COLOURS)
        legend_entry(page, "grey",
                     arena_format(&page->arena, "the next %d",
                                  (int)smaller(runs->count, RUNS_DRAWN) - CHART_COLOURS));
    page_print(page, "</span></div>\n");
}

void show_curves(Page *page, const Runs *runs, const char *note)
{
    if (!runs_have(runs, LEARNING_RATE) && !runs_have(runs, TRAIN_LOSS))
        return;
    bool is_alone = runs->count == 1;
    page_section(page, "Curves", note);
    show_controls(page, runs);
    page_print(page, "<div class='grid curves%s'>\n", runs->count > RUNS_FEW ? " crowded" : "");
    show_metrics(page, runs);
    show_panel(page, runs,
               (Panel){"Learning rate", LEARNING_RATE, NOTATION_NUMBER, .has_outliers = !is_alone});
    show_panel(page, runs,
               (Panel){"Gradient norm", GRADIENT_NORM, NOTATION_NUMBER, .has_outliers = true});
    show_panel(
        page, runs,
        (Panel){"Noise scale, in samples", NOISE_SCALE, NOTATION_NUMBER, .has_outliers = true});
    if (is_alone)
        show_panel(page, runs, (Panel){"Samples a second", SPEED, .notation = NOTATION_COUNT});
    page_print(page,
               "</div><p class=note>A long curve is the mean of neighbouring steps, in a band "
               "from their least to their greatest. ▲ marks a peak beyond the axis, and ✕ "
               "where a run diverged.</p>");
    page_section_end(page);
}
