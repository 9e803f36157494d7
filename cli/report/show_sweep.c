/* The page of a sweep: its best setting, the ranking, and the leading trials' curves. */
#include "cli/report/sections.h"

#include <math.h>
#include <string.h>

enum { MOST_ROWS = 100 };

Notation leaderboard_notation(const Leaderboard *leaderboard)
{
    return leaderboard->is_fraction ? NOTATION_PERCENT : NOTATION_NUMBER;
}

const char *setting_label(Arena *arena, const Leaderboard *leaderboard, int rank)
{
    const char *text = arena_format(arena, "#%d", rank + 1);
    for (int key = 0; key < leaderboard->key_count; key++)
        text = arena_format(arena, "%s%s%s", text, key ? ", " : " (",
                            leaderboard->ranked[rank].values[key]);
    return leaderboard->key_count ? arena_format(arena, "%s)", text) : text;
}

static const char *status_counts_text(Page *page, const Leaderboard *leaderboard)
{
    json_t *counts = json_object();
    for (int i = 0; i < leaderboard->count; i++) {
        const char *status = leaderboard->ranked[i].status;
        json_object_set_new(counts, status,
                            json_integer(json_integer_value(json_object_get(counts, status)) + 1));
    }
    const char *text = "";
    const char *status;
    json_t *count;
    json_object_foreach (counts, status, count)
        text = arena_format(&page->arena, "%s%s%s %s", text, *text ? ", " : "",
                            count_text(json_integer_value(count)).text, escaped(page, status));
    json_decref(counts);
    return text;
}

static void show_headline(Page *page, const char *folder, const Leaderboard *leaderboard)
{
    Arena *arena = &page->arena;
    const char *metric = escaped(page, leaderboard->metric);
    page_header(page, "sweep", folder_title(page, folder),
                arena_format(arena, "%s, ranked by %s: %s.",
                             counted(leaderboard->count, "setting").text, metric,
                             status_counts_text(page, leaderboard)));
    const LeaderboardRow *best = leaderboard->ranked;
    if (!leaderboard->count || !best->scored)
        return;
    Notation notation = leaderboard_notation(leaderboard);
    page_print(page, "<dl class=tiles>\n");
    page_tile(page, arena_format(arena, "Best %s", metric), value_text(best->mean, notation).text,
              best->scored > 1 ? arena_format(arena, "± %s over %d seeds",
                                              value_text(best->spread, notation).text, best->scored)
                               : NULL);
    for (int key = 0; key < leaderboard->key_count; key++)
        page_tile(page, arena_format(arena, "with %s", escaped(page, leaderboard->keys[key])),
                  escaped(page, best->values[key]), NULL);
    page_print(page, "</dl>\n");
}

static void show_row(Page *page, const Leaderboard *leaderboard, int rank, bool has_repeats)
{
    const LeaderboardRow *setting = &leaderboard->ranked[rank];
    Notation notation = leaderboard_notation(leaderboard);
    page_print(page, "<tr><th>%d", rank + 1);
    for (int key = 0; key < leaderboard->key_count; key++)
        page_print(page, "<td>%s", escaped(page, setting->values[key]));
    page_print(page, "<td class=number><b>%s</b>", value_text(setting->mean, notation).text);
    if (has_repeats)
        page_print(page, "<td class=number>%s<td class=number>%d",
                   value_text(setting->spread, notation).text, setting->scored);
    const char *folder = setting->folder_count ? setting->folders[0] : NULL;
    json_t *summary = folder ? folder_read_json(folder, FILE_SUMMARY) : NULL;
    page_print(page, "<td>%s<td class=number>%s<td class=number>%s<td>%s\n",
               status_badge(page, setting->status),
               value_text(json_number_at(summary, "steps"), NOTATION_COUNT).text,
               value_text(json_number_at(summary, "samples_per_second"), NOTATION_COUNT).text,
               folder ? folder_title(page, folder) : "");
    json_decref(summary);
}

static void show_ranking(Page *page, const Leaderboard *leaderboard, bool has_repeats)
{
    page_section(
        page, "Ranking",
        leaderboard->count > MOST_ROWS
            ? arena_format(&page->arena, "The best %d; results.csv has them all.", MOST_ROWS)
            : NULL);
    page_print(page, "<div class='card scroll'><table class='list ranking'><tr><th>#");
    for (int key = 0; key < leaderboard->key_count; key++)
        page_print(page, "<th>%s", escaped(page, leaderboard->keys[key]));
    page_print(page, "<th class=number>%s%s", escaped(page, leaderboard->metric),
               has_repeats ? "<th class=number>Spread<th class=number>Seeds" : "");
    page_print(page, "<th>Status<th class=number>Steps<th class=number>Samples/s<th>%s\n",
               has_repeats ? "First trial" : "Trial");
    for (int rank = 0; rank < smaller(leaderboard->count, MOST_ROWS); rank++)
        show_row(page, leaderboard, rank, has_repeats);
    page_print(page, "</table></div>");
    page_section_end(page);
}

/* The first repeat of each leading setting, or every repeat if there is one setting. A damaged
 * trial is named on the page, and does not keep the others off it. */
static Runs read_leaders(Page *page, const Leaderboard *leaderboard)
{
    Runs runs = {0};
    for (int rank = 0; rank < leaderboard->count; rank++) {
        const LeaderboardRow *setting = &leaderboard->ranked[rank];
        int repeats = leaderboard->count == 1 ? setting->folder_count : setting->folder_count > 0;
        for (int i = 0; i < repeats && runs.count < RUNS_DRAWN; i++) {
            const char *name = repeats > 1 ? arena_format(&page->arena, "repeat %d", i + 1)
                                           : setting_label(&page->arena, leaderboard, rank);
            Error err;
            if (!runs_add(&runs, &page->arena, setting->folders[i], name, RUNS_DRAWN, &err))
                page_print(page, "<p class='note bad'>Not drawn: %s</p>\n",
                           escaped(page, err.message));
        }
    }
    return runs;
}

static const char *legend_note(Page *page, const Leaderboard *leaderboard, bool has_repeats)
{
    if (leaderboard->count == 1)
        return NULL;
    const char *note = "Named by rank and by";
    for (int key = 0; key < leaderboard->key_count; key++)
        note = arena_format(&page->arena, "%s%s %s", note, key ? "," : "",
                            escaped(page, leaderboard->keys[key]));
    return arena_format(&page->arena, "%s.%s", note,
                        has_repeats ? " Each is the first of its repeats." : "");
}

bool show_sweep(Page *page, const char *folder, Error *err)
{
    Leaderboard leaderboard;
    if (!leaderboard_read(&leaderboard, &page->arena, folder, err))
        return false;
    bool has_repeats = false;
    for (int i = 0; i < leaderboard.count; i++)
        has_repeats = has_repeats || leaderboard.ranked[i].folder_count > 1;
    show_headline(page, folder, &leaderboard);
    show_landscape(page, &leaderboard);
    Runs runs = read_leaders(page, &leaderboard);
    show_curves(page, &runs, legend_note(page, &leaderboard, has_repeats));
    show_ranking(page, &leaderboard, has_repeats);
    /* Otherwise the sweep chose each trial's devices, and their speeds do not compare. */
    for (int key = 0; key < leaderboard.key_count; key++)
        if (strcmp(leaderboard.keys[key], "parallel.devices") == 0 ||
            strcmp(leaderboard.keys[key], "parallel.threads") == 0) {
            show_scaling_of_runs(page, &runs);
            break;
        }
    Runs leaders = {runs.runs, (int)smaller(runs.count, CHART_COLOURS)};
    show_time_of_runs(page, &leaders);
    show_differences(page, &leaders);
    runs_close(&runs);
    return true;
}
