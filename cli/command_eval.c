#include "cli/folder.h"
#include "cli/output.h"
#include "cli/session.h"
#include "model/state_dict.h"

#include <unistd.h>

enum { WEIGHTS_FINAL, WEIGHTS_BEST };
static const char *const weights_names[] = {"final", "best", NULL};

static bool load_weights(Snapshot *snapshot, Session *session, int which, Error *err)
{
    Job *job = &session->job;
    const char *folder = session->arguments->subject;
    const char *path =
        folder_file(&job->arena, folder, which == WEIGHTS_BEST ? FILE_BEST : FILE_MODEL);
    if (access(path, F_OK) != 0)
        return refuse(err, "%s has no %s weights, as %s", folder, weights_names[which],
                      which == WEIGHTS_BEST
                          ? "the run has not been validated"
                          : "the run has not finished; resume it, or try --weights best");
    return snapshot_new(snapshot, &job->model, 0, err) &&
           weights_load(snapshot, &job->model, path, &job->warnings, err);
}

static void print_score(const Task *task, int which, bool as_json)
{
    if (!as_json) {
        printf("%-8s %s\n", split_names[task->split], score_text(&task->score).text);
        return;
    }
    json_t *result =
        json_pack("{s:s, s:s}", "split", split_names[task->split], "weights", weights_names[which]);
    json_object_update_new(result, json_score(&task->score));
    output_json(result);
}

static bool work(Session *session, Error *err)
{
    const Arguments *arguments = session->arguments;
    int split;
    int which;
    if (!option_choice(&split, arguments, OPTION_SPLIT, split_names, SPLIT_VALID, err) ||
        !option_choice(&which, arguments, OPTION_WEIGHTS, weights_names, WEIGHTS_FINAL, err))
        return false;
    if (!dataset_info(session->job.dataset)->samples[split])
        return refuse(err,
                      "the recipe has no data.%s; give it as an override, or choose another "
                      "--split",
                      split_names[split]);
    Snapshot snapshot = {0};
    Task task = {&session->job, .split = split, .snapshot = &snapshot};
    bool leads = launch_leads(&session->launch);
    bool scored = (!leads || load_weights(&snapshot, session, which, err)) &&
                  launch_perform(&session->launch, &task, err);
    snapshot_free(&snapshot);
    if (scored && leads) {
        output_warnings(&session->job.warnings);
        print_score(&task, which, arguments->option[OPTION_JSON]);
    }
    return scored;
}

static int perform(const Arguments *arguments)
{
    return session_run_folder(arguments, work);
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
