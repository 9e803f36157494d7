#include "cli/run/session.h"

#include "base/memory.h"
#include "base/os/extensions.h"
#include "base/os/process.h"
#include "cli/recipe/pretrained.h"
#include "cli/recipe/recipe.h"
#include "cli/run/base_weights.h"
#include "cli/run/environment.h"
#include "cli/run/folder.h"
#include "cli/run/location.h"
#include "cli/sweep/settings.h"
#include "model/io/transfer.h"
#include "train/job/downloads.h"
#include "train/signals.h"

#include <libgen.h>
#include <stdlib.h>
#include <unistd.h>

static void warn(const char *message)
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
    error_report(failure);
    _exit(error_status(failure));
}

bool session_place(Job *job, const char *recipe, const Arguments *arguments, ProcessGroup *group,
                   Error *err)
{
    Item *document;
    Item *sweep;
    const char *folder = dirname(arena_format(&job->arena, "%s", recipe));
    job->repeats_run = glob_matches("?(*/)" FILE_RECIPE, recipe) && folder_holds_run(folder);
    job->in_sweep = glob_matches("?(*/)" FOLDER_STATE, folder) &&
                    folder_has(dirname(arena_format(&job->arena, "%s", folder)), FILE_SWEEP);
    job->group = group;
    job->source_fingerprint = source_fingerprint;
    job->abandon = abandon;
    job->warn = warn;
    job->report_work = session_report_work;
    if (job->is_pretrained)
        return recipe_load_pretrained(&document, &job->arena, recipe, job->predicting,
                                      arguments->overrides, arguments->override_count, err) &&
               job_place(job, document, err);
    return recipe_load_sweep(&document, &sweep, &job->arena, recipe, arguments->overrides,
                             arguments->override_count, err) &&
           job_place(job, document, err) && (!sweep || sweep_set_aside(job, sweep, err));
}

/* A head that the pretrained weights have replaces this. */
static void start_head_bias(Snapshot *snapshot, const Job *job)
{
    const Model *model = &job->model;
    if (!job->task->head_bias || !job->dataset || !model->head.count)
        return;
    const Weight *bias = &model->weights[model->head.first + model->head.count - 1];
    for (int64_t i = 0; bias->shape.rank == 1 && i < bias->shape.dims[0]; i++)
        snapshot_store(snapshot, model, bias, (Range){i, 1},
                       &(float){job->task->head_bias(job, i)});
}

bool session_start_weights(Snapshot *snapshot, Job *job, Error *err)
{
    const ModelSettings *model = &job->recipe.model;
    if (!base_weights_identify(job, err))
        return settings_fail(err, &model->origin, "weights");
    Range drawn = model->weights.text ? job->model.head : (Range){0, job->model.weight_count};
    snapshot_initialize(snapshot, &job->model, drawn, job->recipe.seed);
    if (!model->weights.text)
        return true;
    snapshot_initialize(snapshot, &job->model, job->model.pooler, job->recipe.seed);
    if (job->model.has_lora)
        snapshot_initialize_trained(snapshot, &job->model, job->recipe.seed);
    start_head_bias(snapshot, job);
    if (downloads_restore_weights(job, err) &&
        transfer_load(snapshot, &job->model, model, job->is_pretrained, &job->notes, &job->warnings,
                      err))
        return true;
    return settings_fail(err, &model->origin, "weights");
}

bool session_check_weights(Job *job, Error *err)
{
    if (!job->recipe.model.weights.text)
        return true;
    Snapshot snapshot;
    bool loaded = snapshot_new_without_base(&snapshot, &job->model, err) &&
                  session_start_weights(&snapshot, job, err);
    snapshot_free(&snapshot);
    return loaded;
}

const Recipe *session_saved_recipe(Arena *arena, const char *folder)
{
    Recipe *recipe = ARENA_NEW(arena, Recipe, 1);
    Item *document;
    Error ignored;
    if (!folder || !folder_holds_run(folder) ||
        !recipe_load(&document, arena, folder_file(arena, folder, FILE_RECIPE), NULL, 0, &ignored))
        return NULL;
    return recipe_read(recipe, document, arena, &ignored) ? recipe : NULL;
}

static bool open_job(Session *session, Error *err)
{
    return job_open(&session->job, err);
}

void kept_data_free(KeptData *kept)
{
    if (kept->lender)
        job_free(&kept->lender->job);
    free(kept->lender);
    *kept = (KeptData){0};
}

static bool open_on_kept_data(Session *session, Error *err)
{
    KeptData *kept = session->arguments->kept_data;
    uint64_t key = job_data_key(&session->job);
    if (kept->lender && kept->key == key) {
        session->job.dataset = kept->lender->job.dataset;
        session->job.borrows_dataset = true;
        return job_open(&session->job, err);
    }
    kept_data_free(kept);
    if (!job_open(&session->job, err))
        return false;
    *kept = (KeptData){session, key};
    return true;
}

static bool is_lender(const Session *session)
{
    const KeptData *kept = session->arguments->kept_data;
    return kept && kept->lender == session;
}

static bool conduct(Session *session, const char *recipe, SessionWork *open, SessionWork *work,
                    Error *err)
{
    Job *job = &session->job;
    job->saved_recipe = session_saved_recipe(&job->arena, session->run_folder);
    job->saved_folder = job->saved_recipe ? session->run_folder : NULL;
    if (!launch_join(&session->launch, err) ||
        !session_place(job, recipe, session->arguments, session->launch.group, err))
        return false;
    if (launch_must_supervise(&session->launch, job))
        return launch_supervise(&session->status, job, session->arguments->whole, err);
    const char *moved =
        session->run_folder ? location_note(&job->arena, session->run_folder) : NULL;
    if (moved)
        notes_add(&job->notes, "paths", "%s", moved);
    return open(session, err) && work(session, err);
}

static int perform(Session *session, const char *recipe, SessionWork *open, SessionWork *work)
{
    signals_accept_saves();
    process_take_name();
    Error err;
    bool done = conduct(session, recipe, open, work, &err);
    if (!is_lender(session))
        job_free(&session->job);
    bool speaks = launch_leave(&session->launch, done ? NULL : &err);
    if (done)
        return session->status;
    return speaks ? command_fail(&err) : error_status(&err);
}

int session_refuse(Error *err)
{
    Launch launch;
    Error lesser;
    bool speaks = !launch_join(&launch, &lesser) || launch_leave(&launch, err);
    return speaks ? command_fail(err) : error_status(err);
}

int session_run(const Arguments *arguments, const char *recipe, SessionWork *work)
{
    const char *const *option = arguments->option;
    Session *session = MEMORY_NEW(Session);
    session->arguments = arguments;
    session->run_folder = option[OPTION_RESUME] ? option[OPTION_OUT] : NULL;
    int status =
        perform(session, recipe, arguments->kept_data ? open_on_kept_data : open_job, work);
    if (!is_lender(session))
        free(session);
    return status;
}

int session_open_folder(const Arguments *arguments, SessionWork *open, SessionWork *work,
                        void *context)
{
    const char *folder = arguments->subject;
    Session session = {arguments, .run_folder = folder, .context = context};
    Error err;
    if (!folder_check_run(folder, &err))
        return session_refuse(&err);
    /* The recipe's tokenizer may have moved, or be trained from files that an override replaces. */
    PathText tokenizer = folder_path(folder, FILE_TOKENIZER);
    if (file_exists(tokenizer.text) && !arguments_override(arguments, "data.tokenizer"))
        session.job.saved_tokenizer = tokenizer.text;
    return perform(&session, folder_path(folder, FILE_RECIPE).text, open, work);
}

int session_open_pretrained(const Arguments *arguments, SessionWork *open, SessionWork *work,
                            void *context)
{
    Session session = {arguments, .job.is_pretrained = true, .context = context};
    return perform(&session, arguments->subject, open, work);
}

int session_run_folder(const Arguments *arguments, SessionWork *work)
{
    return session_open_folder(arguments, open_job, work, NULL);
}
