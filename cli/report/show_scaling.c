/* Speed over device counts: as `scale` measured and projected it, or as some runs had it. */
#include "cli/report/report.h"
#include "cli/report/sections.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct Speeds {
    Point *points; /* devices and samples a second, by devices */
    int count;
    const char *unit; /* "devices", or "cores" in their place */
} Speeds;

static const char *mode_of(const json_t *trial)
{
    return json_text_at(trial, "mode") ? json_text_at(trial, "mode") : "measured";
}

static const char *unit_of(const json_t *trial)
{
    return json_object_get(trial, "cores") ? "cores" : "devices";
}

static Point point_of(const json_t *trial)
{
    return (Point){json_number_at(trial, unit_of(trial)),
                   json_number_at(trial, "samples_per_second")};
}

static int compare_points(const void *left, const void *right)
{
    const Point *a = left;
    const Point *b = right;
    return a->x != b->x ? (a->x < b->x ? -1 : 1) : (a->y < b->y) - (a->y > b->y);
}

/* The fastest trial on each number of devices, in one mode or, with NULL, in any. */
static Speeds fastest(Arena *arena, const json_t *trials, const char *mode)
{
    Point *points = ARENA_NEW(arena, Point, json_array_size(trials));
    int count = 0;
    for (size_t i = 0; i < json_array_size(trials); i++) {
        const json_t *trial = json_array_get(trials, i);
        Point point = point_of(trial);
        if (point.x >= 1 && point.y > 0 && (!mode || strcmp(mode, mode_of(trial)) == 0))
            points[count++] = point;
    }
    qsort(points, count, sizeof *points, compare_points);
    Speeds speeds = {points, 0, unit_of(json_array_get(trials, 0))};
    for (int i = 0; i < count; i++)
        if (!speeds.count || points[i].x != points[speeds.count - 1].x)
            points[speeds.count++] = points[i];
    return speeds;
}

static void draw_speeds(const Chart *chart, Speeds speeds, const char *classes, const char *name)
{
    chart_line(chart, classes, speeds.points, speeds.count, name);
    for (const Point *point = speeds.points; point < speeds.points + speeds.count; point++)
        chart_dot(chart, classes, *point,
                  arena_format(&chart->page->arena, "%s: %s samples/s on %s", name,
                               value_text(point->y, NOTATION_COUNT).text,
                               value_text(point->x, NOTATION_COUNT).text));
}

/* Begins a chart that holds both, with the line of a speed that grows as the devices do. */
static Chart begin_chart(Page *page, Speeds measured, Speeds projected)
{
    Point first = measured.points[0];
    Extent devices = EXTENT_EMPTY;
    Extent speeds = projected.count ? EXTENT_EMPTY : (Extent){0, 0};
    int count = measured.count + projected.count;
    Point *all = ARENA_NEW(&page->arena, Point, count);
    for (int i = 0; i < count; i++) {
        all[i] = i < measured.count ? measured.points[i] : projected.points[i - measured.count];
        extent_widen(&devices, all[i].x);
        extent_widen(&speeds, all[i].y);
    }
    Point ideal[] = {first, {devices.high, first.y * devices.high / first.x}};
    extent_widen(&speeds, ideal[1].y);
    Chart chart = {page, axis_over(devices, projected.count, NOTATION_COUNT, 0.04),
                   axis_over(speeds, projected.count, NOTATION_COUNT, 0.04)};
    chart.x.tick_count = 0;
    qsort(all, count, sizeof *all, compare_points);
    for (int i = 0; i < count; i++)
        axis_add_tick(&chart.x, all[i].x, value_text(all[i].x, NOTATION_COUNT).text);
    chart_begin(&chart, "tall", measured.unit);
    chart_line(&chart, "grey dotted", ideal, COUNT_OF(ideal), "perfect scaling");
    return chart;
}

static void show_measured(Page *page, const json_t *trials, Speeds best)
{
    const char *modes[CHART_COLOURS];
    int count = 0;
    for (size_t i = 0; i < json_array_size(trials) && count < CHART_COLOURS; i++) {
        modes[count] = mode_of(json_array_get(trials, i));
        int seen = 0;
        while (strcmp(modes[seen], modes[count]) != 0)
            seen++;
        count += seen == count;
    }
    figure_begin(page, "Samples a second", "measured; the fastest on each count");
    Chart chart = begin_chart(page, best, (Speeds){0});
    for (int i = 0; i < count; i++)
        draw_speeds(&chart, fastest(&page->arena, trials, modes[i]), colour_class(i).text,
                    escaped(page, modes[i]));
    chart_end(&chart);
    page_print(page, "<p class=legend>");
    for (int i = 0; i < count; i++)
        legend_entry(page, colour_class(i).text, escaped(page, modes[i]));
    legend_entry(page, "grey dotted", "perfect scaling");
    page_print(page, "</p>");
    figure_end(page);
}

static void show_projected(Page *page, Speeds best, Speeds projected)
{
    figure_begin(page, "Samples a second on more devices", "a projection, not a measurement");
    Chart chart = begin_chart(page, best, projected);
    draw_speeds(&chart, projected, "c3 dashed", "projection");
    draw_speeds(&chart, best, "c0", "measured");
    chart_end(&chart);
    page_print(page, "<p class=legend>");
    legend_entry(page, "c0", "measured");
    legend_entry(page, "c3 dashed", "projection");
    legend_entry(page, "grey dotted", "perfect scaling");
    page_print(page, "</p>");
    figure_end(page);
}

const char *threads_text(Page *page, const json_t *hardware)
{
    double threads = json_number_at(hardware, "threads");
    if (threads > 1)
        return arena_format(&page->arena, " of %s threads",
                            value_text(threads, NOTATION_COUNT).text);
    return "";
}

static const char *trial_name(Page *page, const json_t *trial)
{
    Arena *arena = &page->arena;
    double devices = json_number_at(trial, "devices");
    double workers = json_number_at(trial, "workers");
    const char *name =
        arena_format(arena, "%s device%s%s", value_text(devices, NOTATION_COUNT).text,
                     devices == 1 ? "" : "s", threads_text(page, trial));
    if (json_text_at(trial, "mode"))
        name = arena_format(arena, "%s, %s", name, escaped(page, mode_of(trial)));
    if (!isnan(workers))
        name = arena_format(arena, "%s, %s worker%s", name,
                            value_text(workers, NOTATION_COUNT).text, workers == 1 ? "" : "s");
    if (!isnan(json_number_at(trial, "global_batch")))
        name = arena_format(arena, "%s, a batch of %s", name,
                            value_text(json_number_at(trial, "global_batch"), NOTATION_COUNT).text);
    if (json_text_at(trial, "run"))
        name = arena_format(arena, "%s: %s", escaped(page, json_text_at(trial, "run")), name);
    return name;
}

static void show_table(Page *page, const char *title, const char *remark, const json_t *trials)
{
    figure_begin(page, title, remark);
    page_print(page, "<div class=scroll><table class=list><tr><td><th class=number>Samples/s"
                     "<th class=number>Speed-up<th class=number>Efficiency\n");
    for (size_t i = 0; i < json_array_size(trials); i++) {
        const json_t *trial = json_array_get(trials, i);
        page_print(page, "<tr><th>%s<td class=number>%s", trial_name(page, trial),
                   value_text(point_of(trial).y, NOTATION_COUNT).text);
        if (isnan(json_number_at(trial, "speedup")))
            page_print(page, "<td><td>\n");
        else
            page_print(page, "<td class=number>%.2f×<td class=number>%.0f%%\n",
                       json_number_at(trial, "speedup"), 100 * json_number_at(trial, "efficiency"));
    }
    page_print(page, "</table></div>");
    figure_end(page);
}

static const char *links_text(Page *page, const json_t *links)
{
    if (!links)
        return NULL;
    return arena_format(&page->arena, "%s links: %g GB/s in a host, %g between hosts",
                        json_is_true(json_object_get(links, "given")) ? "given" : "assumed",
                        json_number_at(links, "within_host"),
                        json_number_at(links, "between_hosts"));
}

/* `scale` is scale.json, or NULL. */
static void show_scaling(Page *page, const json_t *trials, const json_t *scale, const char *note)
{
    const json_t *projection = json_object_get(scale, "projection");
    Speeds best = fastest(&page->arena, trials, NULL);
    Speeds projected = fastest(&page->arena, projection, NULL);
    if (!best.count)
        return;
    page_section(page, "Scaling", note);
    page_print(page, "<div class='grid wide'>\n");
    show_measured(page, trials, best);
    if (projected.count)
        show_projected(page, best, projected);
    show_table(page, "Measured", NULL, trials);
    const json_t *thread_trials = json_object_get(scale, "thread_trials");
    if (json_array_size(thread_trials))
        show_table(page, "Threads", "against one core", thread_trials);
    if (projected.count)
        show_table(page, "Projection", links_text(page, json_object_get(scale, "links")),
                   projection);
    page_print(page, "</div>");
    page_section_end(page);
}

/* Only runs of the first one's model on its kind of device can be compared with it. */
static json_t *trials_of(const Runs *runs)
{
    json_t *trials = json_array();
    const json_t *model = NULL;
    const json_t *device = NULL;
    for (int i = 0; i < runs->count; i++) {
        const json_t *summary = runs->runs[i].record.summary;
        const json_t *hardware = json_object_get(summary, "hardware");
        if (run_diverged(&runs->runs[i]))
            continue;
        model = model ? model : json_object_get(summary, "parameters");
        device = device ? device : json_object_get(hardware, "device");
        if (!json_equal(model, json_object_get(summary, "parameters")) ||
            !json_equal(device, json_object_get(hardware, "device")))
            continue;
        json_t *trial = json_deep_copy(hardware);
        json_object_set_new(trial, "samples_per_second", json_number(run_speed(&runs->runs[i])));
        json_object_set_new(trial, "run", json_text(runs->runs[i].name));
        json_array_append_new(trials, trial);
    }
    return trials;
}

/* Devices with different counts of threads compare only by their cores. */
static void count_cores_if_needed(json_t *trials)
{
    Extent threads = EXTENT_EMPTY;
    for (size_t i = 0; i < json_array_size(trials); i++)
        extent_widen(&threads, fmax(json_number_at(json_array_get(trials, i), "threads"), 1));
    for (size_t i = 0; threads.low < threads.high && i < json_array_size(trials); i++) {
        json_t *trial = json_array_get(trials, i);
        double cores = json_number_at(trial, "devices") * fmax(json_number_at(trial, "threads"), 1);
        json_object_set_new(trial, "cores", json_number(cores));
    }
}

void show_scaling_of_runs(Page *page, const Runs *runs)
{
    json_auto_t *trials = trials_of(runs);
    count_cores_if_needed(trials);
    Speeds best = fastest(&page->arena, trials, NULL);
    for (size_t i = 0; best.count && i < json_array_size(trials); i++) {
        json_t *trial = json_array_get(trials, i);
        double speedup = point_of(trial).y / best.points->y;
        json_object_set_new(trial, "speedup", json_number(speedup));
        json_object_set_new(trial, "efficiency",
                            json_number(speedup * best.points->x / point_of(trial).x));
    }
    bool split_cores = strcmp(best.unit, "cores") == 0;
    if (best.count > 1 || split_cores)
        show_scaling(page, trials, NULL,
                     "Against the fastest run on the fewest devices. Other settings that differ, "
                     "and other work on the machine, show here too.");
}

static void show_headline(Page *page, const char *folder, const json_t *scale)
{
    const json_t *trials = json_object_get(scale, "trials");
    const json_t *best = json_array_get(trials, 0);
    for (size_t i = 1; i < json_array_size(trials); i++)
        if (point_of(json_array_get(trials, i)).y > point_of(best).y)
            best = json_array_get(trials, i);
    const char *finding = json_text_at(scale, "finding");
    const char *advice = json_text_at(scale, "advice");
    page_header(page, "scale", folder_title(page, folder),
                arena_format(&page->arena, "<span>%s</span> <span>%s</span>",
                             escaped(page, finding ? finding : ""),
                             escaped(page, advice ? advice : "")));
    page_print(page, "<dl class=tiles>\n");
    page_tile(page, "Limit", escaped(page, json_text_at(scale, "limit")), NULL);
    page_tile(page, "Most samples a second", value_text(point_of(best).y, NOTATION_COUNT).text,
              trial_name(page, best));
    if (!isnan(json_number_at(best, "speedup")))
        page_tile(page, "Speed-up",
                  arena_format(&page->arena, "%.2f×", json_number_at(best, "speedup")),
                  arena_format(&page->arena, "at an efficiency of %.0f%%",
                               100 * json_number_at(best, "efficiency")));
    page_print(page, "</dl>\n");
}

bool show_scale(Page *page, const char *folder, Error *err)
{
    json_auto_t *scale = NULL;
    if (!folder_load_json(&scale, folder, FILE_SCALE, err))
        return false;
    const json_t *trials = json_object_get(scale, "trials");
    int count = (int)json_array_size(trials);
    if (!count)
        return refuse(err, "%s is damaged, or has no trials; run `lockstep scale` again",
                      folder_file(&page->arena, folder, FILE_SCALE));
    TimeBar *bars = ARENA_NEW(&page->arena, TimeBar, count);
    for (int i = 0; i < count; i++)
        bars[i] = (TimeBar){trial_name(page, json_array_get(trials, i)),
                            json_object_get(json_array_get(trials, i), "time")};
    show_headline(page, folder, scale);
    show_scaling(page, trials, scale, NULL);
    show_time(page, bars, count);
    return true;
}
