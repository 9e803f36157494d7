/* The training loop, which every rank runs. Start at train(), and then read train_step(). The sum
 * of gradients over micro-batches and ranks is in train/gradient_sum.c.
 *
 * Every decision here follows from the step number or from a StepState, which is the same on all
 * ranks, so they decide alike without communicating. Early stopping alone is rank 0's to tell. */
#include "train/run.h"

#include "base/os/system.h"
#include "train/gradient_sum.h"
#include "train/signals.h"

typedef struct Loop {
    const Job *job;
    Run *run;
    Rank *rank;
    Snapshot *snapshot; /* rank 0's, for checkpoints and validation; else NULL */
    Loader *loader;
    int64_t queued;           /* steps given to the device */
    int64_t read;             /* steps whose results have been read back; a GPU's lag behind */
    StepState state;          /* after the latest of those */
    unsigned pending_signals; /* seen and not yet acted on */
    double seconds;           /* spent in steps, until `clock` */
    double clock;
    double saved_at; /* on that clock: the end of the last checkpoint, or else the start */
    int64_t saved_step;
    bool stopped_early;
} Loop;

static bool run_steps(Loop *loop, Error *err);
static bool swap_average(Rank *rank, Error *err);
static bool train_step(Loop *loop, int64_t step, Error *err);
static bool begin_step(Loop *loop, int64_t step, Error *err);
static bool read_results(Loop *loop, int64_t until_step, Error *err);
static bool rewind_to_repeat(Loop *loop, Error *err);
static bool validate(Loop *loop, Error *err);
static bool check_patience(Loop *loop, Error *err);
static bool save_checkpoint(Loop *loop, Error *err);

/* It alone logs and writes files, and so it alone is given a snapshot. */
static bool is_rank_0(const Loop *loop)
{
    return loop->snapshot;
}

static bool is_finished(const Loop *loop)
{
    return loop->queued == loop->job->timeline.steps || loop->stopped_early;
}

static bool validation_is_due(const Loop *loop)
{
    const Job *job = loop->job;
    if (!dataset_info(job->dataset)->samples[SPLIT_VALID] || !loop->queued)
        return false;
    return is_due(loop->queued, job->eval_every) || is_finished(loop) ||
           job_pauses(job, loop->queued);
}

static bool checkpoint_is_due(const Loop *loop)
{
    const Job *job = loop->job;
    return loop->pending_signals || is_due(loop->queued, job->checkpoint_every) ||
           job_pauses(job, loop->queued) || (job->checkpoint_every && is_finished(loop));
}

static int stop_signal(const Loop *loop)
{
    return is_finished(loop) ? 0 : signals_stop_signal(loop->pending_signals);
}

/* A checkpoint comes before its step's validation, so that a stop is quick; a run that resumes from
 * it therefore starts with that validation. */
static bool train(Loop *loop, Error *err)
{
    do {
        if (validation_is_due(loop) && (!validate(loop, err) || !check_patience(loop, err)))
            return false;
        if (is_finished(loop) || loop->state.diverged_step || job_pauses(loop->job, loop->queued))
            break;
        if (!run_steps(loop, err))
            return false;
        if (loop->state.diverged_step)
            break;
        if (checkpoint_is_due(loop) && !save_checkpoint(loop, err))
            return false;
    } while (!stop_signal(loop));
    return true;
}

/* Trains until something else is due. The host queues steps without waiting for the device. */
static bool run_steps(Loop *loop, Error *err)
{
    Rank *rank = loop->rank;
    loop->pending_signals = 0;
    /* Otherwise the wait while rank 0 writes files would count as part of a step. */
    if (!group_barrier(rank->group, err) || !swap_average(rank, err))
        return false;
    loop->clock = system_seconds();
    for (;;) {
        if (!train_step(loop, loop->queued++, err) ||
            !read_results(loop, loop->queued - rank->backend->steps_in_flight, err))
            return false;
        bool must_drain = is_finished(loop) || loop->state.diverged_step ||
                          loop->state.must_repeat || checkpoint_is_due(loop) ||
                          validation_is_due(loop);
        if (!must_drain)
            continue;
        if (!timer_pause(rank->timer, err) || !read_results(loop, loop->queued, err))
            return false;
        if (!loop->state.must_repeat)
            break;
        if (!rewind_to_repeat(loop, err))
            return false;
    }
    /* Whatever comes next reads all the weights. */
    if (!gradient_sum_finish(rank, err))
        return false;
    Times times;
    if (!timer_gather_times(&times, rank->timer, err))
        return false;
    if (is_rank_0(loop))
        loop->run->observer.timed(loop->run->observer.context, &times);
    return swap_average(rank, err);
}

/* With train.ema, the current weights and their average change places around the steps. Validation
 * and checkpoints then find the average as the model's weights, and no rank holds both whole. */
static bool swap_average(Rank *rank, Error *err)
{
    if (!rank->job->optimizer.has_ema)
        return true;
    group_heartbeat(rank->group, ACTIVITY_WORKING);
    return profiled_program_run(&rank->swap_average, NULL, rank->device, err) &&
           gradient_sum_share_weights(rank, err);
}

static bool train_step(Loop *loop, int64_t step, Error *err)
{
    Rank *rank = loop->rank;
    const GradientSum *sum = gradient_sum_for(loop->job);
    if (!begin_step(loop, step, err))
        return false;

    /* Gradient accumulation. In a round, each rank computes a micro-batch on each of its streams;
     * in the last, some have none. */
    for (int64_t round = 0; round < job_rounds(loop->job); round++) {
        if (!rank_feed_round(rank, loop->loader, round, err))
            return false;
        /* Forward and backward, cut where a bucket of the last step's weights must have arrived,
         * and where a bucket of gradients is complete. */
        for (int i = 0; i < rank->stage_count; i++) {
            const Stage *stage = &rank->stages[i].stage;
            if (round == 0 && !gradient_sum_await_weights(rank, stage->reads, err))
                return false;
            if (!rank_run_stage(rank, &rank->stages[i], err))
                return false;
        }
        if (!sum->accumulate(rank, round, err))
            return false;
    }

    /* The gradient sum over ranks. Each gets its own slices of it, as in ZeRO. */
    if (!sum->reduce_scatter(rank, err))
        return false;

    /* Clipping and optimizer.step(), on those slices. Phase 0 was the end of the sum. */
    for (int i = 1; i < rank->phase_count; i++) {
        const PhaseProgram *phase = &rank->phases[i];
        if (!rank_time_parallel(rank, TIME_UPDATE, err) || !rank_run(rank, &phase->program, err))
            return false;
        if (!sum->all_gather(rank, phase, err))
            return false;
    }

    /* The time to read back and log this step is charged to the next one's update. */
    if (!timer_switch(rank->timer, TIME_UPDATE, step + 1, err))
        return false;
    return rank->backend->begin_readback(rank->device, (int)(step % READBACK_SLOTS),
                                         rank->memory.state, sizeof(StepState), err);
}

/* Hosts' clocks differ, so only rank 0 watches train.checkpoint_minutes. */
static unsigned take_pending_signals(const Loop *loop)
{
    double minutes = loop->job->recipe.train.checkpoint_minutes;
    bool is_never = !loop->job->checkpoint_every || minutes == SETTING_NEVER;
    bool is_timed = is_rank_0(loop) && !is_never;
    bool is_late = is_timed && system_seconds() - loop->saved_at >= 60 * minutes;
    return signals_take() | (is_late ? BIT(PENDING_TIMER) : 0);
}

static bool upload_ema_rate(Rank *rank, int64_t step, Error *err)
{
    float rate = (float)(1 - schedule_ema_decay(rank->job->recipe.train.ema, step));
    return rank->backend->upload(rank->device, &rank->memory.state->ema_rate, &rate, sizeof rate,
                                 err);
}

/* Sets the learning rate and zeroes the step statistics. Pending signals are stored in those, so
 * that their all-reduce tells every rank. */
static bool begin_step(Loop *loop, int64_t step, Error *err)
{
    Rank *rank = loop->rank;
    const UpdateMemory *memory = &rank->memory;
    unsigned pending_signals = take_pending_signals(loop);
    double rate = schedule_rate(&loop->job->schedule, step);
    group_heartbeat(rank->group, ACTIVITY_STEP);
    rank->step = step;
    if (!rank->backend->upload(rank->device, &memory->state->learning_rate, &rate, sizeof rate,
                               err))
        return false;
    if (loop->job->optimizer.has_ema && !upload_ema_rate(rank, step, err))
        return false;
    if (!rank_clear_step_stats(rank, loop->job->model.stat_count, err))
        return false;
    int64_t flags[PENDING_KINDS];
    for (int i = 0; i < PENDING_KINDS; i++)
        flags[i] = pending_signals >> i & 1;
    return !pending_signals ||
           rank->backend->upload(rank->device, memory->step_stats->pending_signals, flags,
                                 sizeof flags, err);
}

/* Waits for the results of the steps before `until_step`, and logs them. */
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
        if (!is_rank_0(loop) || !counts || loop->state.must_repeat)
            continue;
        /* A paused terminal or a full pipe holds this up for any time. */
        group_heartbeat(rank->group, ACTIVITY_WATCHDOG_OFF);
        if (!observer->stepped(observer->context, &loop->state, loop->seconds, &times, err))
            return false;
        group_heartbeat(rank->group, ACTIVITY_WORKING);
    }
    return true;
}

/* Starts the loader at the step that follows loop->state. */
static bool seek(Loop *loop, Error *err)
{
    const Job *job = loop->job;
    loop->queued = loop->read = loop->state.steps;
    LoaderPlan plan = {.split = SPLIT_TRAIN,
                       .training = true,
                       .steps = {loop->queued, job->timeline.steps - loop->queued},
                       .micro_batches = job_micro_batches(job, loop->rank->group->rank)};
    loader_free(loop->loader);
    loop->loader = NULL;
    return rank_new_loader(&loop->loader, loop->rank, plan, err);
}

/* Goes back to a step whose gradients overflowed fp16, or did not fit the fixed-point sum. The
 * device has already chosen another scale. */
static bool rewind_to_repeat(Loop *loop, Error *err)
{
    Rank *rank = loop->rank;
    bool *flag = &rank->memory.state->must_repeat;
    loop->state.must_repeat = false;
    timer_rewind(rank->timer, loop->state.steps);
    return rank->backend->zero(rank->device, flag, sizeof *flag, err) && seek(loop, err);
}

/* All ranks take part. Rank 0 is then about to write files, and may keep the others waiting. */
static bool take_snapshot(Loop *loop, Error *err)
{
    if (!rank_gather_weights(loop->rank, loop->snapshot, err))
        return false;
    if (is_rank_0(loop)) {
        loop->snapshot->state = loop->state;
        group_heartbeat(loop->rank->group, ACTIVITY_WATCHDOG_OFF);
    }
    return true;
}

static bool validate(Loop *loop, Error *err)
{
    const Observer *observer = &loop->run->observer;
    Evaluation evaluation = is_rank_0(loop) ? loop->run->evaluation : (Evaluation){0};
    if (!rank_evaluate(&evaluation, loop->rank, SPLIT_VALID, err))
        return false;
    if (evaluation.not_finite)
        loop->state.diverged_step = loop->queued;
    return take_snapshot(loop, err) &&
           (!is_rank_0(loop) ||
            observer->validated(observer->context, &evaluation, loop->snapshot, err));
}

/* A run that stops early saves its last step, as any finished run does. */
static bool check_patience(Loop *loop, Error *err)
{
    const Job *job = loop->job;
    const Observer *observer = &loop->run->observer;
    if (!job->recipe.train.patience || !is_due(loop->queued, job->eval_every) ||
        is_finished(loop) || loop->state.diverged_step)
        return true;
    loop->stopped_early = is_rank_0(loop) && observer->is_out_of_patience(observer->context);
    if (!group_broadcast(loop->rank->group, &loop->stopped_early, sizeof(bool), err))
        return false;
    bool must_save =
        loop->stopped_early && job->checkpoint_every && loop->saved_step < loop->queued;
    return !must_save || save_checkpoint(loop, err);
}

static bool save_checkpoint(Loop *loop, Error *err)
{
    const Observer *observer = &loop->run->observer;
    if (!rank_gather_optimizer_state(loop->rank, loop->snapshot, err) || !take_snapshot(loop, err))
        return false;
    if (is_rank_0(loop) && !observer->checkpoint(observer->context, loop->snapshot, err))
        return false;
    loop->saved_at = system_seconds();
    loop->saved_step = loop->queued;
    return true;
}

static bool report_trace_spans(Loop *loop, Error *err)
{
    const Observer *observer = &loop->run->observer;
    const TraceSpan *trace_spans;
    int64_t count;
    if (!timer_gather_trace_spans(&trace_spans, &count, loop->rank->timer, err))
        return false;
    if (is_rank_0(loop)) {
        group_heartbeat(loop->rank->group, ACTIVITY_WATCHDOG_OFF);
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
    if (is_rank_0(loop)) {
        group_heartbeat(loop->rank->group, ACTIVITY_WATCHDOG_OFF);
        observer->profiled(observer->context, profile);
    }
    return true;
}

bool train_loop(Run *run, Rank *rank, StepState state, Error *err)
{
    const Job *job = run->job;
    Loop loop = {
        job, run, rank, .state = state, .saved_at = system_seconds(), .saved_step = state.steps};
    Snapshot view;
    if (rank->group->rank == 0) {
        view = rank_borrow_snapshot(rank, run->snapshot);
        loop.snapshot = &view;
        group_heartbeat(rank->group, ACTIVITY_WATCHDOG_OFF); /* it may write files */
        if (!run->observer.began(run->observer.context, rank->device, rank->comm, err))
            return false;
    }
    if (!seek(&loop, err))
        return false;
    if (job->profiling)
        profiler_begin(rank->profiler, rank->timer, loop.queued);

    bool trained = train(&loop, err);
    if (trained && job->tracing)
        trained = report_trace_spans(&loop, err);
    if (trained && job->profiling)
        trained = report_profile(&loop, err);
    loader_free(loop.loader);
    if (!trained)
        return false;

    if (is_rank_0(&loop)) {
        run->stop_signal = stop_signal(&loop);
        run->stopped_early = loop.stopped_early;
        loop.snapshot = run->snapshot; /* the last weights must outlast the devices */
    }
    return rank_discard_scratch(rank, err) && take_snapshot(&loop, err);
}
