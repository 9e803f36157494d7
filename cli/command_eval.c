#include "cli/folder.h"
#include "cli/output.h"
#include "cli/saved.h"
#include "cli/score.h"
#include "cli/session.h"

#include <inttypes.h>
#include <string.h>

static void print_score(const Task *task, SavedWeights saved, bool as_json)
{
    const Signature *signature = &task->job->model.signature;
    if (!as_json) {
        printf("%-8s %s\n", split_names[task->split], score_text(&task->score, signature).text);
        score_print_classes(&task->score, signature);
        return;
    }
    json_t *result =
        json_pack("{s:s, s:s}", "split", split_names[task->split], "weights", saved.name);
    json_object_update_new(result, score_json_by_class(&task->score, signature));
    output_json(result);
}

/* A class's number is its place among the training set's folders, which may since have changed. */
static bool check_classes(Job *job, SavedWeights saved, Error *err)
{
    const Signature *now = &job->model.signature;
    Signature trained;
    if (!signature_read(&trained, &job->arena, saved.path, err))
        return false;
    int64_t c = signature_first_other_class(&trained, now);
    return c < 0 || refuse(err,
                           "class %" PRId64 " of the weights is %s, but that of data.train is %s; "
                           "name a data.train with the classes that the run was trained on",
                           c, word_quoted(trained.class_names[c]).text,
                           word_quoted(now->class_names[c]).text);
}

/* A percentage is drawn afresh from whatever data there is now. */
static void check_holdout(Job *job, const char *folder)
{
    json_t *summary = folder_read_json(folder, FILE_SUMMARY);
    const json_t *before = json_object_get(summary, "data_fingerprint");
    json_t *now = json_fingerprint(dataset_info(job->dataset)->fingerprint);
    if (job->recipe.data.valid.percent > 0 && before && !json_equal(before, now))
        warnings_add(&job->warnings,
                     "the data or its split is not as in the run, so the samples held "
                     "out now may include some that were trained on");
    json_decref(now);
    json_decref(summary);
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

static bool work(Session *session, Error *err)
{
    const Arguments *arguments = session->arguments;
    Job *job = &session->job;
    Split split = session->scored;
    if (!dataset_info(job->dataset)->samples[split])
        return refuse(
            err, "the recipe has no data.%s; give it as an override, or choose another --split",
            split_names[split]);
    SavedWeights saved;
    Snapshot snapshot = {0};
    Task task = {job, .split = split, .snapshot = &snapshot, .score = score_new(job)};
    bool leads = launch_leads(&session->launch);
    bool scored =
        (!leads || (saved_find(&saved, &job->arena, arguments, err) &&
                    check_classes(job, saved, err) && saved_load(&snapshot, job, saved, err))) &&
        launch_perform(&session->launch, &task, err);
    snapshot_free(&snapshot);
    if (scored && leads) {
        /* The fingerprint covers data.test too, so it then says nothing of the held-out part. */
        if (split == SPLIT_VALID && overrides_only_test_data(arguments))
            warnings_add(&job->warnings, "this scores data.valid; for data.test, add --split test");
        else if (split == SPLIT_VALID)
            check_holdout(job, arguments->subject);
        output_warnings(&job->warnings);
        print_score(&task, saved, arguments->option[OPTION_JSON]);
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
    return session_score_folder(arguments, split, work);
}

const Command eval_command = {
    .name = "eval",
    .usage = "DIR [KEY=VALUE...] [--split valid|test|train] [--weights final|best] [--json]",
    .summary = "Scores a run's saved weights.",
    .details = "Every sample is scored once, without augmentation.\n\n"
               "  --split NAME     the samples to score; by default, valid\n"
               "  --weights NAME   by default, final\n"
               "  --json           print the score as JSON\n",
    .subject = "a run folder",
    .takes_overrides = true,
    .options = BIT(OPTION_SPLIT) | BIT(OPTION_WEIGHTS) | BIT(OPTION_JSON),
    .perform = perform,
};
