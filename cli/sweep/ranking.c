#include "cli/sweep/ranking.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const char *cut_file(Arena *arena, const Manifest *manifest, int round)
{
    return manifest_state_file(arena, manifest, arena_format(arena, "rung-%d", round + 1), ".json");
}

/* The settings are still in the order of their trials. */
static bool read_cuts(Ranking *ranking, Arena *arena, Error *err)
{
    for (; ranking->round < ranking->manifest->rungs; ranking->round++) {
        const char *path = cut_file(arena, ranking->manifest, ranking->round);
        if (!file_exists(path))
            return true;
        json_auto_t *kept = NULL;
        if (!file_load_json(&kept, path, err))
            return false;
        bool is_sound = json_is_array(kept);
        for (size_t i = 0; is_sound && i < json_array_size(kept); i++) {
            json_int_t setting = json_integer_value(json_array_get(kept, i));
            is_sound = setting >= 0 && setting < ranking->count;
            if (is_sound)
                ranking->settings[setting].last_round = ranking->round + 1;
        }
        if (!is_sound)
            return refuse(err, "%s is damaged; restore it, or sweep into a new folder", path);
    }
    return true;
}

/* Over the repeats that have come furthest, since scores of different rounds do not compare. */
static void average(Setting *setting, const TrialOutcome *outcomes, int count)
{
    setting->round = -1;
    for (int i = 0; i < count; i++)
        if (isfinite(outcomes[i].score))
            setting->round = (int)larger(setting->round, outcomes[i].round);
    setting->round = (int)smaller(setting->round, setting->last_round);
    double mean = 0;
    double squares = 0;
    for (int i = 0; i < count; i++) {
        if (!isfinite(outcomes[i].score) || outcomes[i].round < setting->round)
            continue;
        double step = outcomes[i].score - mean;
        mean += step / ++setting->scored;
        squares += step * (outcomes[i].score - mean);
    }
    setting->mean = setting->scored ? mean : NAN;
    setting->spread = setting->scored > 1 ? sqrt(squares / (setting->scored - 1)) : NAN;
}

static bool gather(Setting *setting, const Ranking *ranking, Arena *arena, Error *err)
{
    const Manifest *manifest = ranking->manifest;
    TrialOutcome *outcomes = &ranking->outcomes[setting->first_trial];
    TrialStatus worst = TRIAL_FINISHED;
    for (int i = 0; i < manifest->repeats; i++) {
        if (!outcome_read(&outcomes[i], arena, manifest, setting->first_trial + i, err))
            return false;
        if (outcomes[i].status == TRIAL_PAUSED && setting->last_round < ranking->round)
            outcomes[i].status = TRIAL_DROPPED;
        worst = larger(worst, outcomes[i].status);
        setting->has_undefined |= outcomes[i].round >= 0 && isnan(outcomes[i].score);
        const char *folder = manifest_run_folder(arena, manifest, setting->first_trial + i);
        if (folder_holds_run(folder))
            ARENA_APPEND(arena, setting->folders, setting->folder_count, folder);
    }
    setting->values = manifest->trials[setting->first_trial].values;
    setting->status = trial_status_names[worst];
    setting->is_broken = worst == TRIAL_DIVERGED || worst == TRIAL_FAILED;
    average(setting, outcomes, manifest->repeats);
    setting->cost = ranking->higher_is_better ? -setting->mean : setting->mean;
    return true;
}

static int compare_settings(const void *first, const void *second)
{
    const Setting *a = first;
    const Setting *b = second;
    if (!a->scored != !b->scored)
        return a->scored ? -1 : 1;
    if (a->is_broken != b->is_broken)
        return a->is_broken ? 1 : -1;
    if (a->round != b->round)
        return b->round - a->round;
    if (a->has_undefined != b->has_undefined)
        return a->has_undefined ? 1 : -1;
    if (a->cost < b->cost || b->cost < a->cost)
        return a->cost < b->cost ? -1 : 1;
    return a->first_trial - b->first_trial;
}

/* The keys that tell a setting's repeats apart come last. */
static int setting_keys(const Manifest *manifest)
{
    const char **first = manifest->trials[0].values;
    const char **last = manifest->trials[manifest->repeats - 1].values;
    int count = manifest->key_count;
    while (count && strcmp(first[count - 1], last[count - 1]) != 0)
        count--;
    return count;
}

bool ranking_read(Ranking *ranking, Arena *arena, const Manifest *manifest, Error *err)
{
    int count = manifest->count / manifest->repeats;
    *ranking = (Ranking){
        .manifest = manifest,
        .key_count = setting_keys(manifest),
        .higher_is_better = criterion_metric(manifest->metric)->higher_is_better,
        .outcomes = ARENA_NEW(arena, TrialOutcome, manifest->count),
        .settings = ARENA_NEW(arena, Setting, count),
        .count = count,
    };
    if (!read_cuts(ranking, arena, err))
        return false;
    for (int i = 0; i < count; i++) {
        ranking->settings[i].first_trial = i * manifest->repeats;
        if (!gather(&ranking->settings[i], ranking, arena, err))
            return false;
    }
    for (int trial = 0; trial < manifest->count; trial++)
        for (int i = 0; i < KNOWN_METRICS; i++)
            ranking->has_metric[i] |= !isnan(ranking->outcomes[trial].valid[i]);
    qsort(ranking->settings, count, sizeof *ranking->settings, compare_settings);
    return true;
}

bool ranking_round_is_over(const Ranking *ranking)
{
    for (int i = 0; i < ranking->count; i++) {
        const Setting *setting = &ranking->settings[i];
        for (int repeat = 0; repeat < ranking->manifest->repeats; repeat++) {
            const TrialOutcome *outcome = &ranking->outcomes[setting->first_trial + repeat];
            if (setting->last_round == ranking->round && outcome->status != TRIAL_FAILED &&
                !outcome_is_settled(outcome, ranking->round))
                return false;
        }
    }
    return true;
}

bool ranking_cut(const Ranking *ranking, Error *err)
{
    const Manifest *manifest = ranking->manifest;
    int contenders = 0;
    for (int i = 0; i < ranking->count; i++)
        contenders += ranking->settings[i].last_round == ranking->round;
    json_auto_t *kept = json_array();
    size_t places = divide_up(contenders, manifest->factor);
    for (int i = 0; i < ranking->count && json_array_size(kept) < places; i++)
        if (ranking->settings[i].round == ranking->round)
            json_array_append_new(
                kept, json_integer(ranking->settings[i].first_trial / manifest->repeats));
    ScratchArena arena = {0};
    const char *text = json_format(&arena, kept, 0);
    return file_replace(cut_file(&arena, manifest, ranking->round), (Bytes){text, strlen(text)},
                        err);
}
