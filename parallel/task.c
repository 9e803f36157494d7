/* The training loop. Every decision in it follows from the step number or from a StepState, which
 * is the same on all ranks, so they decide alike without talking. */
#include "parallel/task.h"

#include "base/system.h"
#include "parallel/fit.h"
#include "parallel/requests.h"

typedef struct Loop {
    Task *task;
    Rank *rank;
    Snapshot *snapshot; /* a view; NULL on all ranks but 0 */
    Loader *loader;
    int64_t queued;    /* steps */
    int64_t read;      /* those whose results have been */
    StepState state;   /* after the latest step whose result was read */
    unsigned requests; /* seen and not yet served */
    double seconds;    /* in steps, until `clock` */
    double clock;
    double saved_at; /* on that clock: the end of the last save, or else the start */
} Loop;

static bool read_results(Loop *loop, int64_t until_step, Error *err)
{
    Rank *rank = loop->rank;
    const Observer *observer = &loop->task->observer;
    while (loop->read < until_step) {
        int64_t step = loop->read++;
        Times times;
        if (!rank->backend->collect(rank->device, (int)(step % MAIL_SLOTS), &loop->state,
                                    sizeof loop->state, err) ||
            !stopwatch_read(&times, rank->watch, step, err))
            return false;
        loop->requests |= loop->state.requests;
        double now = system_seconds();
        loop->seconds += now - loop->clock;
        loop->clock = now;
        /* Steps that were already queued when one diverged do not count. */
        bool counts = !loop->state.diverged_step || loop->state.diverged_step == loop->state.steps;
        if (!loop->snapshot || !counts || loop->state.must_repeat)
            continue;
        /* A paused terminal or a full pipe holds this up for any time. */
        team_note(rank->team, ACTIVITY_EXCUSED);
        if (!observer->stepped(observer->context, &loop->state, loop->seconds, &times, err))
            return false;
        team_note(rank->team, ACTIVITY_WORKING);
    }
    return true;
}

/* All ranks take part. Rank 0 is then about to write files, and may keep the others waiting. */
static bool take_snapshot(Loop *loop, Error *err)
{
    if (!rank_gather_weights(loop->rank, loop->snapshot, err))
        return false;
    if (loop->snapshot) {
        loop->snapshot->state = loop->state;
        team_note(loop->rank->team, ACTIVITY_EXCUSED);
    }
    return true;
}

static bool save_checkpoint(Loop *loop, Error *err)
{
    const Observer *observer = &loop->task->observer;
    if (!rank_gather_slots(loop->rank, loop->snapshot, err) || !take_snapshot(loop, err))
        return false;
    if (loop->snapshot && !observer->checkpoint(observer->context, loop->snapshot, err))
        return false;
    loop->saved_at = system_seconds();
    return true;
}

/* Clocks differ, so rank 0 alone reads its own, and the request reaches all ranks with the step. */
static unsigned take_requests(const Loop *loop)
{
    const Job *job = loop->task->job;
    double minutes = job->recipe.train.checkpoint_minutes;
    bool is_timed = loop->snapshot && job->checkpoint_every && minutes != SETTING_WORD;
    bool is_late = is_timed && system_seconds() - loop->saved_at >= 60 * minutes;
    return requests_take() | (is_late ? BIT(REQUEST_TIMER) : 0);
}

static bool validation_is_due(const Loop *loop)
{
    const Job *job = loop->task->job;
    return dataset_info(job->dataset)->samples[SPLIT_VALID] && loop->queued &&
           (is_due(loop->queued, job->eval_every) || loop->queued == job->timeline.steps ||
            job_pauses(job, loop->queued));
}

static bool validate(Loop *loop, Error *err)
{
    const Observer *observer = &loop->task->observer;
    Score score = {.classes = loop->snapshot ? loop->task->score.classes : NULL};
    if (!rank_evaluate(&score, loop->rank, SPLIT_VALID, err))
        return false;
    if (score.not_finite)
        loop->state.diverged_step = loop->queued;
    return take_snapshot(loop, err) &&
           (!loop->snapshot || observer->validated(observer->context, &score, loop->snapshot, err));
}

static bool checkpoint_is_due(const Loop *loop)
{
    const Job *job = loop->task->job;
    return loop->requests || is_due(loop->queued, job->checkpoint_every) ||
           job_pauses(job, loop->queued) ||
           (job->checkpoint_every && loop->queued == job->timeline.steps);
}

static int stop_signal(const Loop *loop)
{
    if (loop->queued == loop->task->job->timeline.steps)
        return 0;
    return requests_stop_signal(loop->requests);
}

static bool report_times(Loop *loop, Error *err)
{
    const Observer *observer = &loop->task->observer;
    Times times;
    if (!stopwatch_gather_times(&times, loop->rank->watch, err))
        return false;
    if (loop->snapshot)
        observer->timed(observer->context, &times);
    return true;
}

static bool report_laps(Loop *loop, Error *err)
{
    const Observer *observer = &loop->task->observer;
    const Lap *laps;
    int64_t count;
    if (!stopwatch_gather_laps(&laps, &count, loop->rank->watch, err))
        return false;
    if (loop->snapshot) {
        team_note(loop->rank->team, ACTIVITY_EXCUSED);
        observer->traced(observer->context, laps, count);
    }
    return true;
}

static bool report_profile(Loop *loop, Error *err)
{
    const Observer *observer = &loop->task->observer;
    const Profile *profile;
    if (!profiler_finish(&profile, loop->rank->profiler, loop->queued, err))
        return false;
    if (loop->snapshot) {
        team_note(loop->rank->team, ACTIVITY_EXCUSED);
        observer->profiled(observer->context, profile);
    }
    return true;
}

/* Makes the step after those of the state the next one. */
static bool seek(Loop *loop, Error *err)
{
    const Job *job = loop->task->job;
    loop->queued = loop->read = loop->state.steps;
    LoaderPlan plan = {.split = SPLIT_TRAIN,
                       .training = true,
                       .steps = {loop->queued, job->timeline.steps - loop->queued},
                       .shards = job_shards(job, loop->rank->team->rank)};
    loader_free(loop->loader);
    loop->loader = NULL;
    return rank_new_loader(&loop->loader, loop->rank, plan, err);
}

/* Goes back to a step that did not fit its fixed point. The device has already chosen another. */
static bool rewind_to_repeat(Loop *loop, Error *err)
{
    Rank *rank = loop->rank;
    bool *flag = &rank->memory.state->must_repeat;
    loop->state.must_repeat = false;
    stopwatch_rewind(rank->watch, loop->state.steps);
    return rank->backend->zero(rank->device, flag, sizeof *flag, err) && seek(loop, err);
}

/* Queues steps until something else has to happen, and then reads all their results. */
static bool queue_steps(Loop *loop, Error *err)
{
    Rank *rank = loop->rank;
    do {
        if (!rank_queue_step(rank, loop->loader, loop->queued++, take_requests(loop), err) ||
            !read_results(loop, loop->queued - rank->backend->lag, err))
            return false;
    } while (loop->queued < rank->job->timeline.steps && !loop->state.diverged_step &&
             !loop->state.must_repeat && !checkpoint_is_due(loop) && !validation_is_due(loop));
    return stopwatch_pause(rank->watch, err) && read_results(loop, loop->queued, err);
}

static bool run_steps(Loop *loop, Error *err)
{
    loop->requests = 0;
    /* Or the others' wait while rank 0 writes files would count as part of a step. */
    if (!team_barrier(loop->rank->team, err))
        return false;
    loop->clock = system_seconds();
    while (queue_steps(loop, err)) {
        if (!loop->state.must_repeat)
            return report_times(loop, err);
        if (!rewind_to_repeat(loop, err))
            return false;
    }
    return false;
}

/* A checkpoint comes before its step's validation, so that a stop is quick; a run that resumes from
 * it therefore starts with that validation. */
static bool train(Loop *loop, Error *err)
{
    for (;;) {
        if (validation_is_due(loop) && !validate(loop, err))
            return false;
        if (loop->queued == loop->task->job->timeline.steps || loop->state.diverged_step ||
            job_pauses(loop->task->job, loop->queued))
            return true;
        if (!run_steps(loop, err))
            return false;
        if (loop->state.diverged_step)
            return true;
        if (checkpoint_is_due(loop) && !save_checkpoint(loop, err))
            return false;
        if (stop_signal(loop))
            return true;
    }
}

static bool train_from(Loop *loop, Error *err)
{
    const Job *job = loop->task->job;
    if (!seek(loop, err))
        return false;
    if (job->profiling)
        profiler_begin(loop->rank->profiler, loop->rank->watch, loop->queued);
    bool trained = train(loop, err) && (!job->tracing || report_laps(loop, err)) &&
                   (!job->profiling || report_profile(loop, err));
    loader_free(loop->loader);
    if (trained && loop->snapshot)
        loop->task->stop_signal = stop_signal(loop);
    /* The last weights outlast the devices. */
    loop->snapshot = loop->snapshot ? loop->task->snapshot : NULL;
    return trained && rank_discard_passing(loop->rank, err) && take_snapshot(loop, err);
}

static bool perform(Task *task, Rank *rank, Error *err)
{
    bool leads = rank->team->rank == 0;
    const Observer *observer = &task->observer;
    Snapshot view = leads ? rank_view(rank, task->snapshot) : (Snapshot){0};
    Loop loop = {task, rank, .snapshot = leads ? &view : NULL, .saved_at = system_seconds()};
    if (!rank_restore(rank, leads ? task->snapshot : NULL, &loop.state, err))
        return false;
    if (task->job->predicting)
        return observer->consult(observer->context, rank, err);
    if (!task->training) {
        Score score = {0};
        return rank_evaluate(leads ? &task->score : &score, rank, task->split, err);
    }
    if (leads) {
        /* It may write files. */
        team_note(rank->team, ACTIVITY_EXCUSED);
        if (!observer->began(observer->context, rank->device, rank->link, err))
            return false;
    }
    return train_from(&loop, err);
}

/* Comes before rank_close: ncclCommAbort or a hung GPU may block that until the process is killed.
 */
static void report_failure(Task *task, Rank *rank, bool started, Error *err)
{
    const Observer *observer = &task->observer;
    if (err->kind == ERROR_MEMORY)
        fit_explain(rank, started, err);
    team_fail(rank->team, err);
    if (rank->team->rank == 0 && observer->failed)
        observer->failed(observer->context, err);
}

bool task_perform(Task *task, Team *team, Error *err)
{
    Rank rank;
    /* The barrier keeps every device open until no other can need it. */
    bool started = rank_open(&rank, task->job, team, task->training, err);
    bool done = started && perform(task, &rank, err) && team_barrier(team, err);
    if (!done)
        report_failure(task, &rank, started, err);
    team_note(team, ACTIVITY_EXCUSED);
    rank_close(&rank, !done);
    return done;
}
