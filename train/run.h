/* What ranks are started for: to train, to evaluate one split, or to predict. */
#pragma once

#include "train/rank.h"

/* Rank 0 reports through these. A failure ends the run on all ranks. */
typedef struct Observer {
    void *context;
    /* The devices of all ranks are ready. */
    bool (*began)(void *context, const Device *device, const Communicator *comm, Error *err);
    /* `seconds` is the time in training steps since the start of this run, and `times` is this
     * step on rank 0's device. */
    bool (*stepped)(void *context, const StepState *state, double seconds, const Times *times,
                    Error *err);
    /* The steps of this run so far, as a mean over all devices. Precedes each checkpoint and
     * validation. */
    void (*timed)(void *context, const Times *times);
    bool (*checkpoint)(void *context, const Snapshot *snapshot, Error *err);
    /* The snapshot's weights and state are those that were evaluated. */
    bool (*validated)(void *context, const Evaluation *evaluation, const Snapshot *snapshot,
                      Error *err);
    /* Follows that, if the job has train.patience: whether the run is to end here. */
    bool (*is_out_of_patience)(void *context);
    /* After the last step, if the job is tracing: `count` trace spans for each rank in turn. */
    void (*traced)(void *context, const TraceSpan *trace_spans, int64_t count);
    /* Likewise, if it is profiling. */
    void (*profiled)(void *context, const Profile *profile);
    /* The group's first failure, before the devices are closed, which may block. Optional. */
    void (*failed)(void *context, const Error *failure);
    /* The only callback of a job that predicts: runs the loaded model as it likes. */
    bool (*predict)(void *context, Rank *rank, Error *err);
} Observer;

typedef struct Run {
    const Job *job;
    bool training;
    Split split; /* to evaluate, if not training */

    /* The rest is for rank 0 alone. */
    Snapshot *snapshot; /* the state to start from; after training, the last weights */
    Observer observer;
    int stop_signal;    /* that ended training early */
    bool stopped_early; /* by train.patience, which finishes the run */
    Evaluation
        evaluation; /* of `split`. Validation uses the memory that the caller gives it too. */
} Run;

/* Does one rank's part, and tells the group of a failure. Divergence is not one: see StepState. */
bool run_perform(Run *run, ProcessGroup *group, Error *err);

/* Trains an open rank onwards from `state`, until the run ends, pauses, diverges or is stopped. */
bool train_loop(Run *run, Rank *rank, StepState state, Error *err);
