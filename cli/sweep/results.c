/* The files that a sweep ends with. */
#include "cli/sweep/results.h"

#include "base/config/numeral.h"
#include "cli/show/output.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A trial's numbers, by their names in results.csv and in JSON. */
static json_t *figures_json(const TrialOutcome *outcome)
{
    json_t *json = json_object();
    for (int i = 0; i < KNOWN_METRICS; i++) {
        ShortText name = short_text("valid_%s", all_metrics[i]->name);
        if (all_metrics[i]->prominence == SHOWN_EVERYWHERE)
            json_object_set_new(json, name.text, json_number(outcome->valid[i]));
    }
    json_object_set_new(json, "train_loss", json_number(outcome->train_loss));
    json_object_set_new(json, "steps", json_number(outcome->steps));
    json_object_set_new(json, "samples", json_number(outcome->samples));
    json_object_set_new(json, "samples_per_second", json_number(outcome->samples_per_second));
    json_object_set_new(json, "training_seconds", json_number(outcome->training_seconds));
    return json;
}

/* The other metrics, as far as any trial has them. They end a row. */
static json_t *further_json(const Ranking *ranking, const TrialOutcome *outcome)
{
    json_t *json = json_object();
    for (int i = 0; i < KNOWN_METRICS; i++)
        if (ranking->has_metric[i] && all_metrics[i]->needs_predictions)
            json_object_set_new(json, short_text("valid_%s", all_metrics[i]->name).text,
                                json_number(outcome->valid[i]));
    return json;
}

static bool is_number(Numeral *numeral, const char *value)
{
    return numeral_parse(numeral, value) && numeral->in_range;
}

static void write_number(FILE *file, double number)
{
    fputc(',', file);
    if (isfinite(number))
        fprintf(file, "%.*g", JSON_DIGITS, number);
}

static void write_text(FILE *file, const char *text)
{
    fputc(',', file);
    if (*text == '-' || text[strspn(text, "abcdefghijklmnopqrstuvwxyz0123456789._-")])
        csv_write_text(file, text);
    else
        fputs(text, file);
}

/* These two free the figures. */
static void write_keys(FILE *file, json_t *figures)
{
    for (void *at = json_object_iter(figures); at; at = json_object_iter_next(figures, at))
        fprintf(file, ",%s", json_object_iter_key(at));
    json_decref(figures);
}

static void write_figures(FILE *file, json_t *figures)
{
    for (void *at = json_object_iter(figures); at; at = json_object_iter_next(figures, at))
        write_number(file, json_number_at(figures, json_object_iter_key(at)));
    json_decref(figures);
}

static void write_row(FILE *file, const Ranking *ranking, int rank, int trial)
{
    const Manifest *manifest = ranking->manifest;
    const Setting *setting = &ranking->settings[rank];
    const TrialOutcome *outcome = &ranking->outcomes[trial];
    if (setting->scored)
        fprintf(file, "%d", rank + 1);
    write_text(file, manifest->trials[trial].name);
    for (int i = 0; i < manifest->key_count; i++) {
        const char *value = manifest->trials[trial].values[i];
        Numeral numeral;
        if (is_number(&numeral, value) && !strchr(value, '_'))
            fprintf(file, ",%s", value + (*value == '+'));
        else
            write_text(file, value);
    }
    fprintf(file, ",%s", trial_status_names[outcome->status]);
    write_figures(file, figures_json(outcome));
    write_number(file, setting->mean);
    write_number(file, setting->spread);
    write_number(file, setting->scored);
    write_text(file, outcome->error);
    write_figures(file, further_json(ranking, outcome));
    fputc('\n', file);
}

static bool write_csv(FILE *file, void *context)
{
    const Ranking *ranking = context;
    const Manifest *manifest = ranking->manifest;
    fputs("rank,trial", file);
    for (int i = 0; i < manifest->key_count; i++)
        write_text(file, manifest->keys[i]);
    fputs(",status", file);
    write_keys(file, figures_json(ranking->outcomes));
    fputs(",mean,spread,count,error", file);
    write_keys(file, further_json(ranking, ranking->outcomes));
    fputc('\n', file);
    for (int rank = 0; rank < ranking->count; rank++)
        for (int repeat = 0; repeat < manifest->repeats; repeat++)
            write_row(file, ranking, rank, ranking->settings[rank].first_trial + repeat);
    return !ferror(file);
}

int results_best_trial(const Ranking *ranking)
{
    for (int rank = 0; rank < ranking->count; rank++) {
        int first = ranking->settings[rank].first_trial;
        for (int trial = first; trial < first + ranking->manifest->repeats; trial++)
            if (ranking->outcomes[trial].status == TRIAL_FINISHED &&
                !isnan(ranking->outcomes[trial].score))
                return trial;
    }
    return -1;
}

/* Not the trial's recipe.yaml, which names the devices that it was lent until it has ended. */
static bool write_best(const Ranking *ranking, Arena *arena, Error *err)
{
    const Manifest *manifest = ranking->manifest;
    const char *path = folder_file(arena, manifest->path, FILE_BEST_RECIPE);
    int trial = results_best_trial(ranking);
    if (trial < 0) {
        unlink(path);
        return true;
    }
    const char *name = manifest->trials[trial].name;
    char *recipe;
    if (!file_read_text(&recipe, arena, manifest_state_file(arena, manifest, name, ".yaml"), err))
        return false;
    const char *text =
        arena_format(arena, "# The best by %s: %s\n%s", manifest->metric, name, recipe);
    return file_replace(path, (Bytes){text, strlen(text)}, err);
}

bool results_collect(Ranking *ranking, Arena *arena, const Manifest *manifest, Error *err)
{
    ScopedLock lock = -1;
    if (!manifest_lock(&lock, manifest, "results", true, err))
        return false;
    return ranking_read(ranking, arena, manifest, err) &&
           file_replace_by(folder_file(arena, manifest->path, FILE_RESULTS), write_csv, ranking,
                           err) &&
           write_best(ranking, arena, err);
}

bool sweep_collect(const char *path, Error *err)
{
    ScratchArena arena = {0};
    Manifest manifest;
    Ranking ranking;
    return manifest_read(&manifest, &arena, path, err) &&
           results_collect(&ranking, &arena, &manifest, err);
}

static json_t *values_json(const Manifest *manifest, int trial, int key_count)
{
    json_t *values = json_object();
    for (int i = 0; i < key_count; i++) {
        const char *value = manifest->trials[trial].values[i];
        Numeral numeral;
        json_t *typed = NULL;
        if (is_number(&numeral, value))
            typed = numeral.exact ? json_integer(numeral.integer) : json_real(numeral.value);
        json_object_set_new(values, manifest->keys[i], typed ? typed : json_text(value));
    }
    return values;
}

static json_t *trial_json(const Ranking *ranking, int trial)
{
    const Manifest *manifest = ranking->manifest;
    const TrialOutcome *outcome = &ranking->outcomes[trial];
    json_t *json = json_pack("{s:s, s:o, s:s, s:o*}", "name", manifest->trials[trial].name,
                             "values", values_json(manifest, trial, manifest->key_count), "status",
                             trial_status_names[outcome->status], "error",
                             *outcome->error ? json_text(outcome->error) : NULL);
    json_object_update_new(json, figures_json(outcome));
    json_object_update_new(json, further_json(ranking, outcome));
    return json;
}

json_t *results_json(const Ranking *ranking)
{
    const Manifest *manifest = ranking->manifest;
    json_t *ranked = json_array();
    for (int i = 0; i < ranking->count; i++) {
        const Setting *setting = &ranking->settings[i];
        json_t *trials = json_array();
        for (int repeat = 0; repeat < manifest->repeats; repeat++)
            json_array_append_new(trials, trial_json(ranking, setting->first_trial + repeat));
        const JsonMember members[] = {
            {"values", values_json(manifest, setting->first_trial, ranking->key_count)},
            {"status", json_string(setting->status)},
            {"mean", json_number(setting->mean)},
            {"spread", json_number(setting->spread)},
            {"count", json_integer(setting->scored)},
            {"trials", trials},
        };
        json_array_append_new(ranked, json_members(members, COUNT_OF(members)));
    }
    int best = results_best_trial(ranking);
    return json_pack("{s:o, s:s, s:b, s:s?, s:o}", "folder",
                     json_text(folder_name(&manifest->folder).text), "metric", manifest->metric,
                     "higher_is_better", ranking->higher_is_better, "best",
                     best < 0 ? NULL : manifest->trials[best].name, "ranked", ranked);
}
