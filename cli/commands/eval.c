#include "cli/recipe/pretrained.h"
#include "cli/run/evaluation.h"
#include "cli/run/saved.h"
#include "cli/run/session.h"
#include "cli/show/evaluation.h"
#include "cli/show/output.h"
#include "cli/show/predictions.h"

#include <string.h>

typedef struct EvalOptions {
    Split split;
    SavedWeights saved;
    Notes notes; /* from before the job was open; its own were told in training */
    Notes omissions;
} EvalOptions;

static void print_evaluation(const Run *run, const SavedWeights *saved, bool as_json)
{
    if (!as_json) {
        printf("%-8s %s, with %s\n", split_names[run->split],
               evaluation_text(&run->evaluation, run->job).text,
               run->job->is_pretrained ? saved->name : saved_text(saved).text);
        evaluation_print_details(&run->evaluation, run->job);
        return;
    }
    json_t *result = json_pack("{s:s, s:o, s:o}", "split", split_names[run->split], "weights",
                               json_text(saved->name), "step",
                               saved->step ? json_integer(saved->step) : json_null());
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
    if (!saved_find(&request->saved, &job->warnings, session->arguments, err) ||
        !evaluation_open(job, session->run_folder, request->split, &request->saved.meta, err))
        return false;
    /* Records that the run never saw may be cut or left out, which the score does not show. */
    const Notes *data = &dataset_info(job->dataset)->notes;
    bool may_be_new = session->arguments->override_count && data_has_answers(&job->recipe.data);
    for (int i = 0; may_be_new && i < data->count; i++)
        if (words_include("cut ignored", data->items[i].subject))
            ARENA_APPEND(&job->arena, request->omissions.items, request->omissions.count,
                         data->items[i]);
    return true;
}

static bool open_pretrained_job(Session *session, Error *err)
{
    EvalOptions *request = session->context;
    Job *job = &session->job;
    if (!evaluation_open_pretrained(job, request->split, err))
        return false;
    request->saved.name = pretrained_name(job);
    request->notes = dataset_info(job->dataset)->notes;
    return true;
}

static bool check_predictions(const char *path, const Job *job, Split split, Error *err)
{
    if (!job->task->targets->label_kind)
        return refuse(err,
                      "--predictions is for a task with labels, and this one is %s; leave it out",
                      job->task->name);
    if (!job_check_predictions(job, split, "--predictions", err))
        return false;
    return predictions_check_path(path, job, err) || fail_within(err, "--predictions");
}

static bool write_predictions(const char *path, const Run *run, Error *err)
{
    if (!evaluation_has_predictions(&run->evaluation))
        return fail(err, "%s is not written, as the loss of some sample is not finite", path);
    return predictions_write(path, run->evaluation.predictions, run->job, run->split, err);
}

/* What rank 0 does before the devices open. */
static bool prepare(Snapshot *snapshot, Session *session, Error *err)
{
    const EvalOptions *request = session->context;
    const char *path = session->arguments->option[OPTION_PREDICTIONS];
    if (path && !check_predictions(path, &session->job, request->split, err))
        return false;
    Job *job = &session->job;
    if (job->is_pretrained)
        return snapshot_new(snapshot, &job->model, 0, err) &&
               session_start_weights(snapshot, job, err);
    return saved_load(snapshot, job, &request->saved, err);
}

static bool conclude(Session *session, const Run *run, Error *err)
{
    const Arguments *arguments = session->arguments;
    const EvalOptions *request = session->context;
    Job *job = &session->job;
    if (run->split == SPLIT_VALID && overrides_only_test_data(arguments))
        warnings_add(&job->warnings, "this evaluates data.valid; for data.test, add --split test");
    output_notes(stderr, &request->notes);
    output_notes(stderr, &request->omissions);
    if (job->is_pretrained)
        output_notes(stderr, &job->notes);
    output_warnings(&job->warnings);
    print_evaluation(run, &request->saved, arguments->option[OPTION_JSON]);
    const char *path = arguments->option[OPTION_PREDICTIONS];
    return !path || write_predictions(path, run, err);
}

static bool work(Session *session, Error *err)
{
    const EvalOptions *request = session->context;
    Job *job = &session->job;
    Snapshot snapshot = {0};
    Run run = {job, .split = request->split, .snapshot = &snapshot,
               .evaluation = evaluation_new(job)};
    bool leads = launch_leads(&session->launch);
    bool done =
        (!leads || prepare(&snapshot, session, err)) && launch_perform(&session->launch, &run, err);
    snapshot_free(&snapshot);
    done = done && (!leads || conclude(session, &run, err));
    evaluation_free(&run.evaluation);
    return done;
}

static int perform(const Arguments *arguments)
{
    Error err;
    int split;
    if (!option_choice(&split, arguments, OPTION_SPLIT, split_names, SPLIT_VALID, &err))
        return session_refuse(&err);
    EvalOptions request = {.split = split};
    if (subject_is_pretrained(arguments->subject))
        return pretrained_check_arguments(arguments, &err)
                   ? session_open_pretrained(arguments, open_pretrained_job, work, &request)
                   : session_refuse(&err);
    if (!saved_check_overrides(arguments, "data.tokenizer", &err))
        return session_refuse(&err);
    int status = session_open_folder(arguments, open_job, work, &request);
    saved_close(&request.saved);
    return status;
}

const Command eval_command = {
    .name = "eval",
    .usage = "DIR|RECIPE|WEIGHTS [KEY=VALUE...] [--split valid|test|train] [--weights "
             "final|best|latest] "
             "[--predictions FILE] [--json]",
    .summary = "Evaluates a run's saved weights, or pretrained ones.",
    .details =
        "Every sample is evaluated once, without augmentation.\n\n"
        "DIR is a run folder. A RECIPE gives its model.weights, as they are. WEIGHTS are a folder\n"
        "of timm or transformers, or hf://ORG/NAME; name their data as in data.valid=photos.\n\n"
        "  --split NAME         the samples to evaluate; by default, valid\n"
        "  --weights NAME       final, by default; best; or latest, the newest checkpoint\n"
        "  --predictions FILE   write a CSV with each sample's label and probabilities\n"
        "  --json               print the metrics as JSON\n",
    .subject = "a run folder, a recipe or weights",
    .takes_overrides = true,
    .options = {[OPTION_SPLIT] = true,
                [OPTION_WEIGHTS] = true,
                [OPTION_PREDICTIONS] = true,
                [OPTION_JSON] = true},
    .perform = perform,
};
