/* The page of one run, and that of several. */
#include "cli/report/sections.h"

#include <math.h>
#include <string.h>

/* The metrics of the tiles and the table: those of validation, and last a loss. Gives their count.
 */
static int choose_metrics(Quantity shown[KNOWN_METRICS], const Runs *runs)
{
    int count = 0;
    for (int i = 1; i < KNOWN_METRICS; i++)
        if (runs_have(runs, VALID_LOSS + i))
            shown[count++] = VALID_LOSS + i;
    shown[count] = runs_have(runs, VALID_LOSS) ? VALID_LOSS : TRAIN_LOSS;
    return count + runs_have(runs, shown[count]);
}

static const char *metric_title(Page *page, Quantity quantity)
{
    return arena_format(&page->arena, "%s %s",
                        is_validation(quantity) ? "Validation" : "Last training",
                        quantity_metric(quantity)->words);
}

static ShortText latest_text(const ReportedRun *run, Quantity quantity)
{
    return value_text(run->latest[quantity], metric_notation(quantity_metric(quantity)));
}

static const char *hardware_text(Page *page, const json_t *summary)
{
    const json_t *hardware = json_object_get(summary, "hardware");
    double devices = json_number_at(hardware, "devices");
    if (!hardware)
        return escaped(page, NULL);
    return arena_format(&page->arena, "%s %s device%s%s", value_text(devices, NOTATION_COUNT).text,
                        escaped(page, json_text_at(hardware, "backend")), devices == 1 ? "" : "s",
                        threads_text(page, hardware));
}

static const char *ending_text(Page *page, const ReportedRun *run)
{
    Arena *arena = &page->arena;
    const json_t *summary = run->record.summary;
    if (!summary)
        return "It is still running, or was killed.";
    if (run_diverged(run))
        return arena_format(
            arena,
            "A loss, gradient or weight was not finite at step %s; try a lower "
            "lr.base, a longer lr.warmup, or train.clip_norm.",
            value_text(json_number_at(summary, "diverged_step"), NOTATION_COUNT).text);
    if (json_text_at(summary, "signal"))
        return arena_format(arena, "Stopped by %s; <code>lockstep resume</code> continues it.",
                            escaped(page, json_text_at(summary, "signal")));
    if (json_text_at(summary, "error"))
        return escaped(page, json_text_at(summary, "error"));
    return arena_format(arena, "%s parameters, in batches of %s.",
                        value_text(json_number_at(summary, "parameters"), NOTATION_COUNT).text,
                        count_text(run->record.recipe.batch.global).text);
}

static const char *best_text(Page *page, const json_t *summary, Quantity quantity)
{
    const Metric *metric = quantity_metric(quantity);
    const json_t *best = json_object_get(summary, "best");
    if (!best || !is_validation(quantity))
        return NULL;
    if (json_number_at(best, "step") == json_number_at(summary, "steps"))
        return "these are the best weights";
    return arena_format(
        &page->arena, "%s with the best weights, of step %s",
        value_text(json_number_at(best, metric->name), metric_notation(metric)).text,
        value_text(json_number_at(best, "step"), NOTATION_COUNT).text);
}

static void show_headline(Page *page, const Runs *runs)
{
    Arena *arena = &page->arena;
    const ReportedRun *run = runs->runs;
    const json_t *summary = run->record.summary;
    page_header(page, "run", folder_title(page, run->record.path),
                arena_format(arena, "%s %s %s", status_badge(page, record_status(&run->record)),
                             ending_text(page, run),
                             time_verdict(json_object_get(summary, "time")).text));
    page_print(page, "<dl class=tiles>\n");
    Quantity shown[KNOWN_METRICS];
    for (int i = 0, count = choose_metrics(shown, runs); i < count; i++)
        page_tile(page, metric_title(page, shown[i]), latest_text(run, shown[i]).text,
                  best_text(page, summary, shown[i]));
    page_tile(page, "Samples a second", value_text(run_speed(run), NOTATION_COUNT).text,
              summary ? arena_format(arena, "on %s", hardware_text(page, summary)) : NULL);
    double tokens = json_number_at(summary, "tokens_per_second");
    if (!isnan(tokens))
        page_tile(page, "Tokens a second", value_text(tokens, NOTATION_COUNT).text, NULL);
    page_tile(page, "Training time", value_text(run->reached[BY_SECONDS], NOTATION_CLOCK).text,
              arena_format(arena, "%s steps, %s samples",
                           value_text(run->reached[BY_STEPS], NOTATION_COUNT).text,
                           value_text(run->reached[BY_SAMPLES], NOTATION_COUNT).text));
    if (json_text_at(summary, "fingerprint"))
        page_tile(page, "Fingerprint",
                  arena_format(arena, "<code>%s</code>",
                               escaped(page, json_text_at(summary, "fingerprint"))),
                  "of the weights, the same on any number of devices");
    page_print(page, "</dl>\n");
}

static void show_facts(Page *page, const json_t *summary)
{
    const json_t *hardware = json_object_get(summary, "hardware");
    const json_t *versions = json_object_get(summary, "versions");
    const char *const facts[][2] = {
        {"Device", json_text_at(hardware, "device")},
        {"Mode", json_text_at(hardware, "mode")},
        {"Transport", json_text_at(hardware, "transport")},
        {"Libraries", json_text_at(versions, "libraries")},
        {"Lockstep", json_text_at(versions, "lockstep")},
        {"Build", json_text_at(versions, "build")},
        {"Fingerprint of the data", json_text_at(summary, "data_fingerprint")},
    };
    figure_begin(page, "Trained with", NULL);
    page_print(page, "<table class=facts>");
    for (int i = 0; i < COUNT_OF(facts); i++)
        if (facts[i][1])
            page_print(page, "<tr><th>%s<td>%s\n", facts[i][0], escaped(page, facts[i][1]));
    page_print(page, "</table>");
    figure_end(page);
}

static void show_one(Page *page, const Runs *runs)
{
    const Record *record = &runs->runs->record;
    show_headline(page, runs);
    show_curves(page, runs, NULL);
    show_validation(page, record);
    show_time_of_runs(page, runs);
    page_section(page, "Details", NULL);
    if (record->summary) {
        page_print(page, "<div class='grid wide'>");
        show_facts(page, record->summary);
        page_print(page, "</div>");
    }
    show_layers(page, json_member(record->summary, "layers"));
    page_print(page, "<details class=card><summary>The recipe</summary><pre>%s</pre></details>",
               escaped(page, document_write(&page->arena, record->document)));
    page_section_end(page);
}

static const char *agreement_text(Page *page, const Runs *runs)
{
    json_auto_t *distinct = json_object();
    int finished = 0;
    for (int i = 0; i < runs->count; i++) {
        const char *fingerprint = json_text_at(runs->runs[i].record.summary, "fingerprint");
        finished += fingerprint && json_object_set_new(distinct, fingerprint, json_null()) == 0;
    }
    int kinds = (int)json_object_size(distinct);
    return arena_format(&page->arena, "%d of %d finished%s.", finished, runs->count,
                        finished < 2        ? ""
                        : kinds == 1        ? ", with <b>the same weights, bit for bit</b>"
                        : kinds == finished ? ", each with other weights"
                                            : ", some with the same weights");
}

static void show_row(Page *page, const Runs *runs, int index)
{
    const ReportedRun *run = &runs->runs[index];
    const json_t *summary = run->record.summary;
    page_print(page, "<tr><th>");
    legend_entry(page, colour_class(index).text, escaped(page, run->name));
    page_print(page, "<td>%s", status_badge(page, record_status(&run->record)));
    Quantity shown[KNOWN_METRICS];
    for (int i = 0, count = choose_metrics(shown, runs); i < count; i++)
        page_print(page, "<td class=number>%s", latest_text(run, shown[i]).text);
    page_print(page, "<td class=number>%s<td class=number>%s<td class=number>%s",
               value_text(run->reached[BY_STEPS], NOTATION_COUNT).text,
               value_text(run->reached[BY_SECONDS], NOTATION_CLOCK).text,
               value_text(run_speed(run), NOTATION_COUNT).text);
    page_print(page, "<td>%s<td><code>%s</code>\n", hardware_text(page, summary),
               escaped(page, json_text_at(summary, "fingerprint")));
}

static void show_several(Page *page, const Runs *runs)
{
    page_header(page, "comparison", counted(runs->count, "run").text, agreement_text(page, runs));
    page_print(page, "<div class='card scroll'><table class=list><tr><th>Run<th>Status");
    Quantity shown[KNOWN_METRICS];
    for (int i = 0, count = choose_metrics(shown, runs); i < count; i++)
        page_print(page, "<th class=number>%s", metric_title(page, shown[i]));
    page_print(page, "<th class=number>Steps<th class=number>Time<th class=number>Samples/s"
                     "<th>On<th>Fingerprint\n");
    for (int i = 0; i < runs->count; i++)
        show_row(page, runs, i);
    page_print(page, "</table></div>\n");
    show_curves(page, runs, NULL);
    show_scaling_of_runs(page, runs);
    show_time_of_runs(page, runs);
    show_differences(page, runs);
}

size_t common_folder(const char *const *paths, int count)
{
    size_t common = 0;
    for (size_t at = 0; paths[0][at]; at++) {
        for (int i = 0; i < count; i++)
            if (paths[i][at] != paths[0][at] || !paths[i][at + 1])
                return common;
        common = paths[0][at] == '/' ? at + 1 : common;
    }
    return common;
}

bool show_runs(Page *page, const char *const *folders, int count, Error *err)
{
    Runs runs = {0};
    size_t common = common_folder(folders, count);
    bool read = true;
    for (int i = 0; read && i < count; i++)
        read = runs_add(&runs, &page->arena, folders[i], folders[i] + common, count, err);
    if (read)
        (count == 1 ? show_one : show_several)(page, &runs);
    runs_close(&runs);
    return read;
}
