/* The page of a sweep: its best setting, the ranking, and the leading trials' curves. */
#include "cli/report/sections.h"
#include "cli/sweep/comparable.h"

#include <math.h>
#include <string.h>

enum { MOST_ROWS = 100 };

Notation ranking_notation(const Ranking *ranking)
{
    return metric_notation(criterion_metric(ranking->manifest->metric));
}

const char *setting_label(Arena *arena, const Ranking *ranking, int rank)
{
    const char *text = arena_format(arena, "#%d", rank + 1);
    for (int key = 0; key < ranking->key_count; key++)
        text = arena_format(arena, "%s%s%s", text, key ? ", " : " (",
                            ranking->settings[rank].values[key]);
    return ranking->key_count ? arena_format(arena, "%s)", text) : text;
}

static const char *status_counts_text(Page *page, const Ranking *ranking)
{
    json_auto_t *counts = json_object();
    for (int i = 0; i < ranking->count; i++) {
        const char *status = ranking->settings[i].status;
        json_object_set_new(counts, status, json_integer(json_integer_at(counts, status) + 1));
    }
    const char *text = "";
    const char *status;
    json_t *count;
    json_object_foreach (counts, status, count)
        text = arena_format(&page->arena, "%s%s%s %s", text, *text ? ", " : "",
                            count_text(json_integer_value(count)).text, escaped(page, status));
    return text;
}

static void show_headline(Page *page, const char *folder, const Ranking *ranking)
{
    Arena *arena = &page->arena;
    const char *metric = escaped(page, ranking->manifest->metric);
    page_header(page, "sweep", folder_title(page, folder),
                arena_format(arena, "%s, ranked by %s: %s.",
                             counted(ranking->count, "setting").text, metric,
                             status_counts_text(page, ranking)));
    const Setting *best = ranking->settings;
    if (!ranking->count || !best->scored)
        return;
    Notation notation = ranking_notation(ranking);
    page_print(page, "<dl class=tiles>\n");
    page_tile(page, arena_format(arena, "Best %s", metric), value_text(best->mean, notation).text,
              best->scored > 1 ? arena_format(arena, "± %s over %d seeds",
                                              value_text(best->spread, notation).text, best->scored)
                               : NULL);
    for (int key = 0; key < ranking->key_count; key++)
        page_tile(page, arena_format(arena, "with %s", escaped(page, ranking->manifest->keys[key])),
                  escaped(page, best->values[key]), NULL);
    page_print(page, "</dl>\n");
}

static void show_row(Page *page, const Ranking *ranking, int rank, bool has_repeats)
{
    const Setting *setting = &ranking->settings[rank];
    Notation notation = ranking_notation(ranking);
    page_print(page, "<tr><th>%d", rank + 1);
    for (int key = 0; key < ranking->key_count; key++)
        page_print(page, "<td>%s", escaped(page, setting->values[key]));
    page_print(page, "<td class=number><b>%s</b>", value_text(setting->mean, notation).text);
    if (has_repeats)
        page_print(page, "<td class=number>%s<td class=number>%d",
                   value_text(setting->spread, notation).text, setting->scored);
    const char *folder = setting->folder_count ? setting->folders[0] : NULL;
    json_auto_t *summary = folder ? folder_read_json(folder, FILE_SUMMARY) : NULL;
    page_print(page, "<td>%s<td class=number>%s<td class=number>%s<td>%s\n",
               status_badge(page, setting->status),
               value_text(json_number_at(summary, "steps"), NOTATION_COUNT).text,
               value_text(json_number_at(summary, "samples_per_second"), NOTATION_COUNT).text,
               folder ? folder_title(page, folder) : "");
}

static void show_ranking(Page *page, const Ranking *ranking, bool has_repeats)
{
    page_section(
        page, "Ranking",
        ranking->count > MOST_ROWS
            ? arena_format(&page->arena, "The best %d; results.csv has them all.", MOST_ROWS)
            : NULL);
    page_print(page, "<div class='card scroll'><table class='list ranking'><tr><th>#");
    for (int key = 0; key < ranking->key_count; key++)
        page_print(page, "<th>%s", escaped(page, ranking->manifest->keys[key]));
    page_print(page, "<th class=number>%s%s", escaped(page, ranking->manifest->metric),
               has_repeats ? "<th class=number>Spread<th class=number>Seeds" : "");
    page_print(page, "<th>Status<th class=number>Steps<th class=number>Samples/s<th>%s\n",
               has_repeats ? "First trial" : "Trial");
    for (int rank = 0; rank < smaller(ranking->count, MOST_ROWS); rank++)
        show_row(page, ranking, rank, has_repeats);
    page_print(page, "</table></div>");
    page_section_end(page);
}

/* The first repeat of each leading setting, or every repeat if there is one setting. A damaged
 * trial is named on the page, and does not keep the others off it. */
static Runs read_leaders(Page *page, const Ranking *ranking)
{
    Runs runs = {0};
    for (int rank = 0; rank < ranking->count; rank++) {
        const Setting *setting = &ranking->settings[rank];
        int repeats = ranking->count == 1 ? setting->folder_count : setting->folder_count > 0;
        for (int i = 0; i < repeats && runs.count < RUNS_DRAWN; i++) {
            const char *name = repeats > 1 ? arena_format(&page->arena, "repeat %d", i + 1)
                                           : setting_label(&page->arena, ranking, rank);
            Error err;
            if (!runs_add(&runs, &page->arena, setting->folders[i], name, RUNS_DRAWN, &err))
                page_print(page, "<p class='note bad'>Not drawn: %s</p>\n",
                           escaped(page, err.message));
        }
    }
    return runs;
}

static const char *legend_note(Page *page, const Ranking *ranking, bool has_repeats)
{
    if (ranking->count == 1)
        return NULL;
    const char *note = "Named by rank and by";
    for (int key = 0; key < ranking->key_count; key++)
        note = arena_format(&page->arena, "%s%s %s", note, key ? "," : "",
                            escaped(page, ranking->manifest->keys[key]));
    return arena_format(&page->arena, "%s.%s", note,
                        has_repeats ? " Each is the first of its repeats." : "");
}

bool show_sweep(Page *page, const char *folder, Error *err)
{
    Manifest manifest;
    Ranking ranking;
    if (!manifest_read(&manifest, &page->arena, folder, err) ||
        !ranking_read(&ranking, &page->arena, &manifest, err))
        return false;
    bool has_repeats = false;
    for (int i = 0; i < ranking.count; i++)
        has_repeats = has_repeats || ranking.settings[i].folder_count > 1;
    show_headline(page, folder, &ranking);
    show_landscape(page, &ranking);
    Runs runs = read_leaders(page, &ranking);
    show_curves(page, &runs, legend_note(page, &ranking, has_repeats));
    show_ranking(page, &ranking, has_repeats);
    /* Otherwise the sweep chose each trial's devices, and their speeds do not compare. */
    for (int key = 0; key < ranking.key_count; key++)
        if (strcmp(ranking.manifest->keys[key], "parallel.devices") == 0 ||
            strcmp(ranking.manifest->keys[key], "parallel.threads") == 0) {
            show_scaling_of_runs(page, &runs);
            break;
        }
    Runs leaders = {runs.runs, (int)smaller(runs.count, CHART_COLOURS)};
    show_time_of_runs(page, &leaders);
    show_differences(page, &leaders);
    runs_close(&runs);
    return true;
}
