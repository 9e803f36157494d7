/* One rank from start to end: opens its device, loads the weights, and then trains, evaluates or
 * predicts. */
#include "train/run.h"

#include "train/job/memory_check.h"
#include "train/job/precision.h"

static bool perform(Run *run, Rank *rank, Error *err)
{
    bool is_rank_0 = rank->group->rank == 0;
    StepState state;
    if (!rank_restore(rank, is_rank_0 ? run->snapshot : NULL, &state, err))
        return false;
    if (run->training)
        return train_loop(run, rank, state, err);
    if (run->job->predicting)
        return run->observer.predict(run->observer.context, rank, err);
    Evaluation unused = {0};
    Evaluation *evaluation = is_rank_0 ? &run->evaluation : &unused;
    return rank_evaluate(evaluation, rank, run->split, err) &&
           precision_check_forward(run->job, !evaluation->not_finite, err);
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
    group_heartbeat(group, ACTIVITY_WATCHDOG_OFF);
    rank_close(&rank, !done);
    return done;
}
