#include "cli/session.h"

#include "base/process.h"
#include "cli/folder.h"
#include "cli/recipe.h"
#include "cli/sweep/settings.h"
#include "model/weights.h"
#include "parallel/requests.h"

#include <unistd.h>

static void report_damage(const char *message)
{
    /* A progress bar may be on the line. */
    fprintf(stderr, "%swarning: %s\n", isatty(STDERR_FILENO) ? "\r\033[K" : "", message);
}

void session_report_work(const char *message)
{
    fprintf(stderr, "%s\n", message);
}

static void abandon(const Error *failure)
{
    /* Not through stdio, whose lock the stuck thread may hold. */
    dprintf(STDERR_FILENO, "lockstep: %s\n", failure->message);
    _exit(error_status(failure));
}

bool session_place(Job *job, const char *recipe, const Arguments *arguments, Team *team, Error *err)
{
    Item *document;
    Item *sweep;
    job->team = team;
    job->abandon = abandon;
    job->report_damage = report_damage;
    job->report_work = session_report_work;
    return recipe_load_sweep(&document, &sweep, &job->arena, recipe, arguments->overrides,
                             arguments->override_count, err) &&
           job_place(job, document, err) && (!sweep || sweep_set_aside(job, sweep, err));
}

bool session_start_weights(Snapshot *snapshot, Job *job, Error *err)
{
    const ModelSettings *model = &job->recipe.model;
    Range drawn = model->weights.text ? job->model.head : (Range){0, job->model.weight_count};
    snapshot_initialize(snapshot, &job->model, drawn, job->recipe.seed);
    if (!model->weights.text ||
        weights_load(snapshot, &job->model, weights_file(&job->arena, model->weights.text), true,
                     &job->warnings, err))
        return true;
    if (job->model.format.text.objective)
        error_append(err, "check that the model's type and sizes are those of the file");
    else if (model->type != MODEL_LAYERS)
        error_append(err, "check that model.type, depth, stem and width are those of the file");
    settings_locate(err, &model->origin, "weights");
    return false;
}

static bool conduct(Session *session, const char *recipe, SessionWork *work, Error *err)
{
    Job *job = &session->job;
    if (!launch_join(&session->launch, err) ||
        !session_place(job, recipe, session->arguments, session->launch.team, err))
        return false;
    if (launch_must_supervise(&session->launch, job))
        return launch_supervise(&session->status, job, session->arguments->whole, err);
    return job_open(job, err) && work(session, err);
}

static int perform(const Arguments *arguments, const char *recipe, const char *saved_tokenizer,
                   SessionWork *work)
{
    requests_accept_saves();
    process_take_name();
    Session session = {.arguments = arguments, .job.saved_tokenizer = saved_tokenizer};
    Error err;
    bool done = conduct(&session, recipe, work, &err);
    job_free(&session.job);
    bool speaks = launch_leave(&session.launch, done ? NULL : &err);
    if (done)
        return session.status;
    return speaks ? command_fail(&err) : error_status(&err);
}

int session_run(const Arguments *arguments, const char *recipe, SessionWork *work)
{
    return perform(arguments, recipe, NULL, work);
}

int session_run_folder(const Arguments *arguments, SessionWork *work)
{
    Error err;
    if (!folder_check_run(arguments->subject, &err))
        return command_fail(&err);
    Arena arena = {0};
    const char *folder = arguments->subject;
    /* The recipe's may have moved, or be trained from files that an override replaces. */
    bool keeps_tokenizer =
        folder_has(folder, FILE_TOKENIZER) && !arguments_override(arguments, "data.tokenizer");
    int status =
        perform(arguments, folder_file(&arena, folder, FILE_RECIPE),
                keeps_tokenizer ? folder_file(&arena, folder, FILE_TOKENIZER) : NULL, work);
    arena_free(&arena);
    return status;
}
