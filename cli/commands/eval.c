#include "cli/run/evaluation.h"
#include "cli/run/saved.h"
#include "cli/run/session.h"
#include "cli/show/output.h"
#include "cli/show/score.h"

#include <string.h>

typedef struct Evaluation {
    Split split;
    SavedWeights saved;
    Notes notes; /* from before the job was open; its own were told in training */
} Evaluation;

static void print_score(const Run *run, const SavedWeights *saved, bool as_json)
{
    const Signature *signature = &run->job->model.signature;
    if (!as_json) {
        printf("%-8s %s, with %s\n", split_names[run->split],
               score_text(&run->score, signature).text, saved_text(saved).text);
        score_print_classes(&run->score, signature);
        return;
    }
    json_t *result =
        json_pack("{s:s, s:s, s:o}", "split", split_names[run->split], "weights", saved->name,
                  "step", saved->step ? json_integer(saved->step) : json_null());
    json_object_update_new(result, score_json_by_class(&run->score, signature));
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
    Evaluation *evaluation = session->context;
    Job *job = &session->job;
    evaluation->notes = job->notes;
    return saved_find(&evaluation->saved, &job->warnings, session->arguments, err) &&
           evaluation_open(job, session->run_folder, evaluation->split,
                           &evaluation->saved.signature, err);
}

static bool work(Session *session, Error *err)
{
    const Arguments *arguments = session->arguments;
    const Evaluation *evaluation = session->context;
    Job *job = &session->job;
    Snapshot snapshot = {0};
    Run run = {job, .split = evaluation->split, .snapshot = &snapshot, .score = score_new(job)};
    bool leads = launch_leads(&session->launch);
    bool scored = (!leads || saved_load(&snapshot, job, &evaluation->saved, err)) &&
                  launch_perform(&session->launch, &run, err);
    snapshot_free(&snapshot);
    if (scored && leads) {
        if (run.split == SPLIT_VALID && overrides_only_test_data(arguments))
            warnings_add(&job->warnings, "this scores data.valid; for data.test, add --split test");
        output_notes(stderr, &evaluation->notes);
        output_warnings(&job->warnings);
        print_score(&run, &evaluation->saved, arguments->option[OPTION_JSON]);
    }
    return scored;
}

static int perform(const Arguments *arguments)
{
    Error err;
    int split;
    if (!option_choice(&split, arguments, OPTION_SPLIT, split_names, SPLIT_VALID, &err) ||
        !saved_check_overrides(arguments, "model.weights data.tokenizer", &err))
        return session_refuse(&err);
    Evaluation evaluation = {.split = split};
    int status = session_open_folder(arguments, open_job, work, &evaluation);
    saved_close(&evaluation.saved);
    return status;
}

const Command eval_command = {
    .name = "eval",
    .usage = "DIR [KEY=VALUE...] [--split valid|test|train] [--weights final|best|latest] [--json]",
    .summary = "Scores a run's saved weights.",
    .details = "Every sample is scored once, without augmentation.\n\n"
               "  --split NAME     the samples to score; by default, valid\n"
               "  --weights NAME   final, by default; best; or latest, the newest checkpoint\n"
               "  --json           print the score as JSON\n",
    .subject = "a run folder",
    .takes_overrides = true,
    .options = BIT(OPTION_SPLIT) | BIT(OPTION_WEIGHTS) | BIT(OPTION_JSON),
    .perform = perform,
};
