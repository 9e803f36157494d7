/* What ranks are started for: to train, to score one split, or to predict. */
#pragma once

#include "train/rank.h"

/* Rank 0 reports through these. A failure ends the run on all ranks. */
typedef struct Observer {
    void *context;
    /* The devices of all ranks are ready. */
    bool (*began)(void *context, const Device *device, const Communicator *comm, Error *err);
    /* `seconds` is the time in training steps since the start of this task, and `times` is this
     * step on rank 0's device. */
    bool (*stepped)(void *context, const StepState *state, double seconds, const Times *times,
                    Error *err);
    /* The steps of this task so far, as a mean over all devices. Comes before the next two. */
    void (*timed)(void *context, const Times *times);
    bool (*checkpoint)(void *context, const Snapshot *snapshot, Error *err);
    /* The snapshot's weights and state are those that were scored. */
    bool (*validated)(void *context, const Evaluation *evaluation, const Snapshot *snapshot,
                      Error *err);
    /* After the last step, if the job is tracing: `count` laps for each rank in turn. */
    void (*traced)(void *context, const TraceSpan *trace_spans, int64_t count);
    /* Likewise, if it is profiling. */
    void (*profiled)(void *context, const Profile *profile);
    /* The team's first failure, before the devices are closed, which may block. Optional. */
    void (*failed)(void *context, const Error *failure);
    /* The only one, if the job is predicting: asks what it likes of the loaded model. */
    bool (*consult)(void *context, Rank *rank, Error *err);
} Observer;

typedef struct Run {
    const Job *job;
    bool training;
    Split split; /* to score, if not training */

    /* The rest is for rank 0 alone. */
    Snapshot *snapshot; /* the state to start from; after training, the last weights */
    Observer observer;
    int stop_signal;       /* that ended training early */
    Evaluation evaluation; /* of `split`. The caller sets `classes`, which validation uses too. */
} Run;

/* Does one rank's part, and tells the team of a failure. Divergence is none: see StepState. */
bool run_perform(Run *run, ProcessGroup *group, Error *err);
