#include "cli/run/training.h"

#include "cli/report/events.h"
#include "cli/report/report.h"
#include "cli/run/continuation.h"
#include "cli/run/restore.h"
#include "cli/show/evaluation.h"
#include "cli/show/output.h"
#include "cli/show/plan_text.h"
#include "train/job/advice.h"

#include <limits.h>
#include <stdlib.h>

typedef struct Training {
    Session *session;
    Recorder recorder;
    Snapshot snapshot;
    bool is_finished; /* the folder's run is, so there is nothing to train */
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

static bool restore_in_place(Training *training, Error *err)
{
    Job *job = &training->session->job;
    Recorder *recorder = &training->recorder;
    const char *folder = recorder->folder.path;
    /* Again under the lock, since the name may have passed to another folder. */
    RunEnding ending;
    if (!folder_check_resumable(folder, err) || !folder_read_ending(&ending, folder, err))
        return false;
    training->is_finished = ending.finished && folder_has(folder, FILE_MODEL);
    if (!restore_run(&training->snapshot, &recorder->history, job, folder,
                     training->is_finished ? RESTORE_TO_CHECK : RESTORE_TO_RESUME, err))
        return false;
    return training->is_finished || training->snapshot.state.steps ||
           session_start_weights(&training->snapshot, job, err);
}

static bool prepare_continued(Training *training, const char *path, Error *err)
{
    Folder *folder = &training->recorder.folder;
    if (!folder_check_resumable(path, err) || !folder_open(folder, path, true, err))
        return false;
    return restore_in_place(training, err) || folder_explain(folder, err);
}

/* Copies the parent's best weights, unless they are from after the checkpoint, or were evaluated on
 * other samples or in another way. */
static bool copy_best(const Folder *folder, const char *from, const History *history, Error *err)
{
    json_auto_t *best = NULL;
    if (!folder_load_json(&best, from, FILE_BEST_SCORE, err))
        return false;
    int64_t step = json_integer_at(best, "step");
    bool compares = !history->data_differs && !history->best_is_smoothed;
    bool is_shared = best && step <= history->checkpoint_step && compares;
    return !is_shared || (folder_copy(folder, from, FILE_BEST, INT64_MAX, err) &&
                          folder_copy(folder, from, FILE_BEST_SCORE, INT64_MAX, err));
}

static bool prepare_extended(Training *training, const char *path, const char *from, Error *err)
{
    History *history = &training->recorder.history;
    Folder *folder = &training->recorder.folder;
    char absolute[PATH_MAX]; /* so that it is found from anywhere */
    const char *parent = realpath(from, absolute) ? absolute : from;
    Job *job = &training->session->job;
    if (!restore_run(&training->snapshot, history, job, from, RESTORE_TO_EXTEND, err) ||
        !folder_open(folder, path, false, err))
        return false;
    json_t *origin = json_pack("{s:o, s:I}", "folder", json_text(parent), "step",
                               (json_int_t)history->checkpoint_step);
    if (!folder_write_json(folder, FILE_PARENT, origin, err))
        return false;
    return folder_copy(folder, from, FILE_METRICS, history->metrics_bytes, err) &&
           folder_copy(folder, from, FILE_STEP_HASHES, INT64_MAX, err) &&
           copy_best(folder, from, history, err);
}

static bool prepare(Training *training, Destination to, Error *err)
{
    const Job *job = &training->session->job;
    if (!snapshot_new(&training->snapshot, &job->model, job->optimizer.state_count, err))
        return false;
    if (to.extended)
        return prepare_extended(training, to.folder, to.extended, err);
    bool continues = to.must_continue;
    if (to.may_continue && !folder_find_run(&continues, to.folder, err))
        return false;
    return continues ? prepare_continued(training, to.folder, err)
                     : prepare_new(training, to.folder, err);
}

/* Broadcasts what rank 0 has read from the folder: whether the run is over, and its schedule. */
static bool share_findings(bool *is_finished, Job *job, Error *err)
{
    if (job->group && !group_broadcast(job->group, is_finished, sizeof *is_finished, err))
        return false;
    return continuation_share_schedule(job, err);
}

static void end_reporting(Recorder *recorder, bool has_concluded)
{
    Folder *folder = &recorder->folder;
    Error err;
    if (!events_close(&recorder->events, &err) && has_concluded)
        report_warn(folder, &err);
    const char *page = folder_file(&folder->arena, folder->path, FILE_REPORT);
    if (has_concluded && !report_write(page, &folder->path, 1, &err))
        report_warn(folder, &err);
}

static bool conclude(Training *training, const Run *run, Error *err)
{
    Recorder *recorder = &training->recorder;
    if (!folder_check_present(&recorder->folder, err))
        return false;
    /* One that `lockstep report` wrote meanwhile would pass for the last file. */
    folder_remove(&recorder->folder, FILE_REPORT);
    return summary_conclude(&training->session->status, recorder, run, err);
}

static bool train(Training *training, Error *err)
{
    Session *session = training->session;
    Recorder *recorder = &training->recorder;
    if (!recorder_begin(recorder, &training->snapshot, err))
        return folder_explain(&recorder->folder, err);
    plan_print(stderr, &session->job);
    fprintf(stderr, "folder   %s", folder_name(&recorder->folder).text);
    if (recorder->first_step)
        fprintf(stderr, ", from the checkpoint of step %s", count_text(recorder->first_step).text);
    fputc('\n', stderr);
    advise_on_training(&session->job);
    output_warnings(&session->job.warnings);

    Run run = {&session->job, .training = true, .snapshot = &training->snapshot,
               .observer = recorder_observer(recorder),
               .evaluation = evaluation_new(&session->job)};
    bool concluded = launch_perform(&session->launch, &run, err) && conclude(training, &run, err);
    if (!concluded)
        recorder_fail(recorder, err);
    evaluation_free(&run.evaluation);
    end_reporting(recorder, concluded);
    output_warnings(&session->job.warnings);
    return concluded;
}

static bool lead(Training *training, Destination destination, Error *err)
{
    if (!prepare(training, destination, err))
        return false;
    if (!share_findings(&training->is_finished, &training->session->job, err))
        return false;
    if (!training->is_finished)
        return train(training, err);
    Folder *folder = &training->recorder.folder;
    Error lesser;
    if (!report_complete_run(folder->path, &lesser))
        report_warn(folder, &lesser);
    printf("the run in %s has already finished\n", folder_name(folder).text);
    return true;
}

static bool follow(Session *session, Error *err)
{
    bool is_finished = false;
    Run run = {&session->job, .training = true};
    return share_findings(&is_finished, &session->job, err) &&
           (is_finished || launch_perform(&session->launch, &run, err));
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
