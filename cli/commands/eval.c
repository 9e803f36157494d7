#include "cli/run/evaluation.h"
#include "cli/run/saved.h"
#include "cli/run/session.h"
#include "cli/show/evaluation.h"
#include "cli/show/output.h"

#include <string.h>

typedef struct EvalOptions {
    Split split;
    SavedWeights saved;
    Notes notes; /* from before the job was open; its own were told in training */
} EvalOptions;

static void print_evaluation(const Run *run, const SavedWeights *saved, bool as_json)
{
    if (!as_json) {
        printf("%-8s %s, with %s\n", split_names[run->split],
               evaluation_text(&run->evaluation, run->job).text, saved_text(saved).text);
        evaluation_print_classes(&run->evaluation, &run->job->model.meta);
        return;
    }
    json_t *result =
        json_pack("{s:s, s:s, s:o}", "split", split_names[run->split], "weights", saved->name,
                  "step", saved->step ? json_integer(saved->step) : json_null());
    json_object_update_new(result, evaluation_json_by_class(&run->evaluation, run->job));
    output_json(result);
}

static bool overrides_only_test_data(const Arguments *arguments)
{
    int count = 0;
    for (int i = 0; i < arguments->override_count; i++) {
        const char *word = arguments->overrides[i];
        if (strncmp(word, "data.test", strlen("data.test")) == 0)
            count++;
        else if (strncmp(word, "parallel", strlen("parallel")) != 0)
            return false;
    }
    return count;
}

static bool open_job(Session *session, Error *err)
{
    EvalOptions *request = session->context;
    Job *job = &session->job;
    request->notes = job->notes;
    return saved_find(&request->saved, &job->warnings, session->arguments, err) &&
           evaluation_open(job, session->run_folder, request->split, &request->saved.meta, err);
}

static bool work(Session *session, Error *err)
{
    const Arguments *arguments = session->arguments;
    const EvalOptions *request = session->context;
    Job *job = &session->job;
    Snapshot snapshot = {0};
    Run run = {job, .split = request->split, .snapshot = &snapshot,
               .evaluation = evaluation_new(job)};
    bool leads = launch_leads(&session->launch);
    bool done = (!leads || saved_load(&snapshot, job, &request->saved, err)) &&
                launch_perform(&session->launch, &run, err);
    snapshot_free(&snapshot);
    if (done && leads) {
        if (run.split == SPLIT_VALID && overrides_only_test_data(arguments))
            warnings_add(&job->warnings,
                         "this evaluates data.valid; for data.test, add --split test");
        output_notes(stderr, &request->notes);
        output_warnings(&job->warnings);
        print_evaluation(&run, &request->saved, arguments->option[OPTION_JSON]);
    }
    return done;
}

static int perform(const Arguments *arguments)
{
    Error err;
    int split;
    if (!option_choice(&split, arguments, OPTION_SPLIT, split_names, SPLIT_VALID, &err) ||
        !saved_check_overrides(arguments, "model.weights data.tokenizer", &err))
        return session_refuse(&err);
    EvalOptions request = {.split = split};
    int status = session_open_folder(arguments, open_job, work, &request);
    saved_close(&request.saved);
    return status;
}

const Command eval_command = {
    .name = "eval",
    .usage = "DIR [KEY=VALUE...] [--split valid|test|train] [--weights final|best|latest] [--json]",
    .summary = "Evaluates a run's saved weights.",
    .details = "Every sample is evaluated once, without augmentation.\n\n"
               "  --split NAME     the samples to evaluate; by default, valid\n"
               "  --weights NAME   final, by default; best; or latest, the newest checkpoint\n"
               "  --json           print the metrics as JSON\n",
    .subject = "a run folder",
    .takes_overrides = true,
    .options = BIT(OPTION_SPLIT) | BIT(OPTION_WEIGHTS) | BIT(OPTION_JSON),
    .perform = perform,
};
