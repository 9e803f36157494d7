/* The training loop. Every decision in it follows from the step number or from a StepState, which
 * is the same on all ranks, so they decide alike without talking. */
#include "train/loop.h"

#include "base/os/system.h"
#include "train/job/memory_check.h"
#include "train/signals.h"

typedef struct Loop {
    Run *run;
    Rank *rank;
    Snapshot *snapshot; /* a view; NULL on all ranks but 0 */
    Loader *loader;
    int64_t queued;           /* steps */
    int64_t read;             /* those whose results have been */
    StepState state;          /* after the latest step whose result was read */
    unsigned pending_signals; /* seen and not yet served */
    double seconds;           /* in steps, until `clock` */
    double clock;
    double saved_at; /* on that clock: the end of the last save, or else the start */
} Loop;

static bool read_results(Loop *loop, int64_t until_step, Error *err)
{
    Rank *rank = loop->rank;
    const Observer *observer = &loop->run->observer;
    while (loop->read < until_step) {
        int64_t step = loop->read++;
        Times times;
        if (!rank->backend->end_readback(rank->device, (int)(step % READBACK_SLOTS), &loop->state,
                                         sizeof loop->state, err) ||
            !timer_read(&times, rank->timer, step, err))
            return false;
        loop->pending_signals |= loop->state.pending_signals;
        double now = system_seconds();
        loop->seconds += now - loop->clock;
        loop->clock = now;
        /* Steps that were already queued when one diverged do not count. */
        bool counts = !loop->state.diverged_step || loop->state.diverged_step == loop->state.steps;
        if (!loop->snapshot || !counts || loop->state.must_repeat)
            continue;
        /* A paused terminal or a full pipe holds this up for any time. */
        group_note(rank->group, ACTIVITY_UNWATCHED);
        if (!observer->stepped(observer->context, &loop->state, loop->seconds, &times, err))
            return false;
        group_note(rank->group, ACTIVITY_WORKING);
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
        group_note(loop->rank->group, ACTIVITY_UNWATCHED);
    }
    return true;
}

static bool save_checkpoint(Loop *loop, Error *err)
{
    const Observer *observer = &loop->run->observer;
    if (!rank_gather_optimizer_state(loop->rank, loop->snapshot, err) || !take_snapshot(loop, err))
        return false;
    if (loop->snapshot && !observer->checkpoint(observer->context, loop->snapshot, err))
        return false;
    loop->saved_at = system_seconds();
    return true;
}

/* Clocks differ, so rank 0 alone reads its own, and the request reaches all ranks with the step. */
static unsigned take_requests(const Loop *loop)
{
    const Job *job = loop->run->job;
    double minutes = job->recipe.train.checkpoint_minutes;
    bool is_timed = loop->snapshot && job->checkpoint_every && minutes != SETTING_WORD;
    bool is_late = is_timed && system_seconds() - loop->saved_at >= 60 * minutes;
    return signals_take() | (is_late ? BIT(PENDING_TIMER) : 0);
}

static bool validation_is_due(const Loop *loop)
{
    const Job *job = loop->run->job;
    return dataset_info(job->dataset)->samples[SPLIT_VALID] && loop->queued &&
           (is_due(loop->queued, job->eval_every) || loop->queued == job->timeline.steps ||
            job_pauses(job, loop->queued));
}

static bool validate(Loop *loop, Error *err)
{
    const Observer *observer = &loop->run->observer;
    Evaluation evaluation = {.classes = loop->snapshot ? loop->run->evaluation.classes : NULL};
    if (!rank_evaluate(&evaluation, loop->rank, SPLIT_VALID, err))
        return false;
    if (evaluation.not_finite)
        loop->state.diverged_step = loop->queued;
    return take_snapshot(loop, err) &&
           (!loop->snapshot ||
            observer->validated(observer->context, &evaluation, loop->snapshot, err));
}

static bool checkpoint_is_due(const Loop *loop)
{
    const Job *job = loop->run->job;
    return loop->pending_signals || is_due(loop->queued, job->checkpoint_every) ||
           job_pauses(job, loop->queued) ||
           (job->checkpoint_every && loop->queued == job->timeline.steps);
}

static int stop_signal(const Loop *loop)
{
    if (loop->queued == loop->run->job->timeline.steps)
        return 0;
    return signals_stop_signal(loop->pending_signals);
}

static bool report_times(Loop *loop, Error *err)
{
    const Observer *observer = &loop->run->observer;
    Times times;
    if (!timer_gather_times(&times, loop->rank->timer, err))
        return false;
    if (loop->snapshot)
        observer->timed(observer->context, &times);
    return true;
}

static bool report_trace_spans(Loop *loop, Error *err)
{
    const Observer *observer = &loop->run->observer;
    const TraceSpan *trace_spans;
    int64_t count;
    if (!timer_gather_trace_spans(&trace_spans, &count, loop->rank->timer, err))
        return false;
    if (loop->snapshot) {
        group_note(loop->rank->group, ACTIVITY_UNWATCHED);
        observer->traced(observer->context, trace_spans, count);
    }
    return true;
}

static bool report_profile(Loop *loop, Error *err)
{
    const Observer *observer = &loop->run->observer;
    const Profile *profile;
    if (!profiler_finish(&profile, loop->rank->profiler, loop->queued, err))
        return false;
    if (loop->snapshot) {
        group_note(loop->rank->group, ACTIVITY_UNWATCHED);
        observer->profiled(observer->context, profile);
    }
    return true;
}

/* Makes the step after those of the state the next one. */
static bool seek(Loop *loop, Error *err)
{
    const Job *job = loop->run->job;
    loop->queued = loop->read = loop->state.steps;
    LoaderPlan plan = {.split = SPLIT_TRAIN,
                       .training = true,
                       .steps = {loop->queued, job->timeline.steps - loop->queued},
                       .micro_batches = job_micro_batches(job, loop->rank->group->rank)};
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
    timer_rewind(rank->timer, loop->state.steps);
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
    return timer_pause(rank->timer, err) && read_results(loop, loop->queued, err);
}

static bool run_steps(Loop *loop, Error *err)
{
    loop->pending_signals = 0;
    /* Or the others' wait while rank 0 writes files would count as part of a step. */
    if (!group_barrier(loop->rank->group, err))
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
        if (loop->queued == loop->run->job->timeline.steps || loop->state.diverged_step ||
            job_pauses(loop->run->job, loop->queued))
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
    const Job *job = loop->run->job;
    if (!seek(loop, err))
        return false;
    if (job->profiling)
        profiler_begin(loop->rank->profiler, loop->rank->timer, loop->queued);
    bool trained = train(loop, err) && (!job->tracing || report_trace_spans(loop, err)) &&
                   (!job->profiling || report_profile(loop, err));
    loader_free(loop->loader);
    if (trained && loop->snapshot)
        loop->run->stop_signal = stop_signal(loop);
    /* The last weights outlast the devices. */
    loop->snapshot = loop->snapshot ? loop->run->snapshot : NULL;
    return trained && rank_discard_transient(loop->rank, err) && take_snapshot(loop, err);
}

static bool perform(Run *run, Rank *rank, Error *err)
{
    bool leads = rank->group->rank == 0;
    const Observer *observer = &run->observer;
    Snapshot view = leads ? rank_view(rank, run->snapshot) : (Snapshot){0};
    Loop loop = {run, rank, .snapshot = leads ? &view : NULL, .saved_at = system_seconds()};
    if (!rank_restore(rank, leads ? run->snapshot : NULL, &loop.state, err))
        return false;
    if (run->job->predicting)
        return observer->consult(observer->context, rank, err);
    if (!run->training) {
        Evaluation evaluation = {0};
        return rank_evaluate(leads ? &run->evaluation : &evaluation, rank, run->split, err);
    }
    if (leads) {
        /* It may write files. */
        group_note(rank->group, ACTIVITY_UNWATCHED);
        if (!observer->began(observer->context, rank->device, rank->comm, err))
            return false;
    }
    return train_from(&loop, err);
}

/* Comes before rank_close: ncclCommAbort or a hung GPU may block that until the process is killed.
 */
static void report_failure(Run *run, Rank *rank, bool started, Error *err)
{
    const Observer *observer = &run->observer;
    if (err->kind == ERROR_MEMORY)
        memory_explain(rank, started, err);
    group_fail(rank->group, err);
    if (rank->group->rank == 0 && observer->failed)
        observer->failed(observer->context, err);
}

bool run_perform(Run *run, ProcessGroup *group, Error *err)
{
    Rank rank;
    /* The barrier keeps every device open until no other can need it. */
    bool started = rank_open(&rank, run->job, group, run->training, err);
    bool done = started && perform(run, &rank, err) && group_barrier(group, err);
    if (!done)
        report_failure(run, &rank, started, err);
    group_note(group, ACTIVITY_UNWATCHED);
    rank_close(&rank, !done);
    return done;
}
