#include "cli/sweep/outcome.h"

#include "cli/run/folder.h"
#include "cli/run/metrics.h"

#include <math.h>
#include <string.h>
#include <unistd.h>

#define FAILURE_SUFFIX ".error"

const char *const trial_status_names[] = {
    [TRIAL_FINISHED] = "finished",     [TRIAL_PAUSED] = "paused",
    [TRIAL_DROPPED] = "dropped",       [TRIAL_PENDING] = "pending",
    [TRIAL_UNFINISHED] = "unfinished", [TRIAL_INTERRUPTED] = "interrupted",
    [TRIAL_DIVERGED] = "diverged",     [TRIAL_FAILED] = "failed",
};

static const char *text_at(const json_t *object, const char *key)
{
    const char *text = json_text_at(object, key);
    return text ? text : "";
}

typedef struct Tail {
    double after_step;
    double sum;
    double count;
} Tail;

static void add_to_tail(void *context, json_t *line)
{
    Tail *tail = context;
    if (!metrics_is_validation(line) && json_number_at(line, "step") > tail->after_step &&
        isfinite(json_number_at(line, "loss"))) {
        tail->sum += json_number_at(line, "loss");
        tail->count++;
    }
}

static double late_training_loss(const char *folder, double steps)
{
    Tail tail = {.after_step = steps * 0.9};
    Error ignored; /* one damaged trial must not hide the others */
    bool read = metrics_visit(folder, add_to_tail, &tail, &ignored);
    return read && tail.count > 0 ? tail.sum / tail.count : NAN;
}

static void take_scores(TrialOutcome *outcome, const Manifest *manifest, const char *folder,
                        const json_t *summary)
{
    const json_t *valid = json_object_get(summary, "valid");
    for (int i = 0; i < KNOWN_METRICS; i++)
        outcome->valid[i] = json_number_at(valid, all_metrics[i]->name);
    outcome->train_loss = late_training_loss(folder, outcome->steps);
    if (strcmp(manifest->metric, METRIC_TRAIN_LOSS) == 0)
        outcome->score = outcome->train_loss;
    else
        outcome->score = json_number_at(valid, criterion_metric(manifest->metric)->name);
}

static TrialStatus status_of(const json_t *summary, const char *folder)
{
    const char *status = text_at(summary, "status");
    if (json_is_true(json_object_get(summary, "paused")))
        return TRIAL_PAUSED;
    for (int i = 0; i < COUNT_OF(trial_status_names); i++)
        if (strcmp(status, trial_status_names[i]) == 0)
            return i;
    return folder_holds_run(folder) ? TRIAL_UNFINISHED : TRIAL_PENDING;
}

static void take_failure(TrialOutcome *outcome, Arena *arena, const char *note)
{
    char *text;
    if (!file_read_text(&text, arena, note, &(Error){0}))
        return;
    outcome->status = TRIAL_FAILED;
    outcome->error = text;
}

bool outcome_read(TrialOutcome *result, Arena *arena, const Manifest *manifest, int trial,
                  Error *err)
{
    const char *folder = manifest_run_folder(arena, manifest, trial);
    json_auto_t *summary = NULL;
    if (!folder_load_json(&summary, folder, FILE_SUMMARY, err))
        return false;
    TrialOutcome outcome = {
        .status = status_of(summary, folder),
        .error = arena_format(arena, "%s", text_at(summary, "error")),
        .round = -1,
        .score = NAN,
        .train_loss = NAN,
        .steps = json_number_at(summary, "steps"),
        .samples = json_number_at(summary, "samples"),
        .samples_per_second = json_number_at(summary, "samples_per_second"),
        .training_seconds = json_number_at(summary, "training_seconds"),
    };
    for (int i = 0; i < KNOWN_METRICS; i++)
        outcome.valid[i] = NAN;
    if (outcome.status == TRIAL_DIVERGED)
        outcome.error = arena_format(arena, "a value was not finite at step %.0f",
                                     json_number_at(summary, "diverged_step"));
    else if (outcome.status != TRIAL_FINISHED)
        take_failure(
            &outcome, arena,
            manifest_state_file(arena, manifest, manifest->trials[trial].name, FAILURE_SUFFIX));
    if (outcome.status == TRIAL_FINISHED || outcome.status == TRIAL_PAUSED) {
        take_scores(&outcome, manifest, folder, summary);
        /* A trial that has stopped early has its score for all rounds. */
        if (outcome.status == TRIAL_FINISHED)
            outcome.round = manifest->rungs;
        while (outcome.round < manifest->rungs &&
               (double)manifest_round_steps(manifest, trial, outcome.round + 1) <= outcome.steps)
            outcome.round++;
    }
    *result = outcome;
    return true;
}

bool outcome_note_failure(const Manifest *manifest, int trial, const Error *failure, Error *err)
{
    ScratchArena arena = {0};
    const char *note =
        manifest_state_file(&arena, manifest, manifest->trials[trial].name, FAILURE_SUFFIX);
    if (!failure) {
        unlink(note);
        return true;
    }
    Error shown = *failure;
    folder_explain(&manifest->folder, &shown);
    return file_replace(note, (Bytes){shown.message, strlen(shown.message)}, err);
}
