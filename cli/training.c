#include "cli/training.h"

#include "cli/continuation.h"
#include "cli/output.h"
#include "cli/plan_text.h"
#include "cli/report/events.h"
#include "cli/report/report.h"
#include "cli/restore.h"
#include "cli/score.h"
#include "parallel/advice.h"

#include <limits.h>
#include <stdlib.h>

typedef struct Training {
    Session *session;
    Recorder recorder;
    Snapshot snapshot;
    Events *events;
} Training;

/* What can be refused comes before the folder is made, so that bad input leaves nothing behind. */
static bool prepare_new(Training *training, const char *path, Error *err)
{
    Session *session = training->session;
    Folder *folder = &training->recorder.folder;
    return session_start_weights(&training->snapshot, &session->job, err) &&
           (path ? folder_open(folder, path, false, err)
                 : folder_open_fresh(folder, session->arguments->subject, err));
}

static bool prepare_continued(Training *training, const char *path, Error *err)
{
    Job *job = &training->session->job;
    Recorder *recorder = &training->recorder;
    return folder_check_run(path, err) && folder_open(&recorder->folder, path, true, err) &&
           restore_run(&training->snapshot, &recorder->history, job, path, false, err) &&
           (training->snapshot.state.steps || session_start_weights(&training->snapshot, job, err));
}

/* Unless it comes from steps after the checkpoint, which the new run may never take. */
static bool copy_best(const Folder *folder, const char *from, int64_t step, Error *err)
{
    json_t *best = folder_read_json(from, FILE_BEST_SCORE);
    bool is_shared = best && json_integer_value(json_object_get(best, "step")) <= step;
    json_decref(best);
    return !is_shared || (folder_copy(folder, from, FILE_BEST, INT64_MAX, err) &&
                          folder_copy(folder, from, FILE_BEST_SCORE, INT64_MAX, err));
}

static bool prepare_extended(Training *training, const char *path, const char *from, Error *err)
{
    History *history = &training->recorder.history;
    Folder *folder = &training->recorder.folder;
    char absolute[PATH_MAX]; /* so that it is found from anywhere */
    const char *parent = realpath(from, absolute) ? absolute : from;
    return restore_run(&training->snapshot, history, &training->session->job, from, true, err) &&
           folder_open(folder, path, false, err) &&
           folder_write_json(folder, FILE_PARENT,
                             json_pack("{s:o, s:I}", "folder", json_text(parent), "step",
                                       (json_int_t)history->checkpoint_step),
                             err) &&
           folder_copy(folder, from, FILE_METRICS, history->metrics_bytes, err) &&
           folder_copy(folder, from, FILE_TRAIL, INT64_MAX, err) &&
           copy_best(folder, from, history->checkpoint_step, err);
}

static bool prepare(Training *training, Destination to, Error *err)
{
    const Job *job = &training->session->job;
    if (!snapshot_new(&training->snapshot, &job->model, job->optimizer.slots, err))
        return false;
    if (to.extended)
        return prepare_extended(training, to.folder, to.extended, err);
    return to.may_continue && folder_holds_run(to.folder)
               ? prepare_continued(training, to.folder, err)
               : prepare_new(training, to.folder, err);
}

/* What rank 0 has found in the folder, and the others must know. */
typedef struct Findings {
    bool finished;
} Findings;

static bool share_findings(Findings *findings, Job *job, Error *err)
{
    if (job->team && !team_broadcast(job->team, findings, sizeof *findings, err))
        return false;
    return continuation_share_schedule(job, err);
}

/* A run is worth more than its pictures, so failing to write those is only a warning. */
static void begin_reporting(Training *training)
{
    const Recorder *recorder = &training->recorder;
    Error err;
    if (!events_follow(&training->events, recorder->folder.path, recorder->history.training_seconds,
                       &err))
        warnings_add(&training->session->job.warnings, "%s", err.message);
}

static void end_reporting(Training *training, bool has_concluded)
{
    Folder *folder = &training->recorder.folder;
    Warnings *warnings = &training->session->job.warnings;
    const char *page = folder_file(&folder->arena, folder->path, FILE_REPORT);
    Error err;
    if (!events_finish(training->events, &err) && has_concluded)
        warnings_add(warnings, "%s", err.message);
    /* No page is better than one of an earlier ending. */
    folder_remove(folder, FILE_REPORT);
    if (has_concluded && !report_write(page, &folder->path, 1, &err))
        warnings_add(warnings, "%s; `lockstep report` tries again", err.message);
    output_warnings(warnings);
}

static bool train(Training *training, Error *err)
{
    Session *session = training->session;
    Recorder *recorder = &training->recorder;
    if (!recorder_begin(recorder, &training->snapshot, err))
        return false;
    begin_reporting(training);
    plan_print(stderr, &session->job);
    fprintf(stderr, "folder   %s", recorder->folder.path);
    if (recorder->first_step)
        fprintf(stderr, ", from the checkpoint of step %s", count_text(recorder->first_step).text);
    fputc('\n', stderr);
    advise_on_training(&session->job);
    output_warnings(&session->job.warnings);

    Task task = {&session->job, .training = true, .snapshot = &training->snapshot,
                 .observer = recorder_observer(recorder), .score = score_new(&session->job)};
    bool concluded = launch_perform(&session->launch, &task, err) &&
                     summary_conclude(&session->status, recorder, &task, err);
    if (!concluded)
        summary_record_failure(recorder, err);
    end_reporting(training, concluded);
    return concluded;
}

static bool lead(Training *training, Destination destination, Error *err)
{
    if (!prepare(training, destination, err))
        return false;
    Job *job = &training->session->job;
    const char *folder = training->recorder.folder.path;
    Findings findings = {folder_is_finished(folder)};
    if (!share_findings(&findings, job, err))
        return false;
    if (!findings.finished)
        return train(training, err);
    printf("the run in %s has already finished\n", folder);
    return true;
}

static bool follow(Session *session, Error *err)
{
    Findings findings = {0};
    Task task = {&session->job, .training = true};
    return share_findings(&findings, &session->job, err) &&
           (findings.finished || launch_perform(&session->launch, &task, err));
}

bool training_run(Session *session, Destination destination, Error *err)
{
    session->job.tracing = session->arguments->option[OPTION_TRACE] != NULL;
    session->job.profiling = session->arguments->option[OPTION_PROFILE] != NULL;
    if (!option_count(&session->job.pause_step, session->arguments, OPTION_STEPS, INT32_MAX, err))
        return false;
    Training training = {session, .recorder = {.job = &session->job}};
    bool done =
        launch_leads(&session->launch) ? lead(&training, destination, err) : follow(session, err);
    recorder_free(&training.recorder);
    snapshot_free(&training.snapshot);
    return done;
}
