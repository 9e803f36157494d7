/* Writes what rank 0 reports into the run folder, and shows it to the user. */
#pragma once

#include "cli/report/events.h"
#include "cli/run/folder.h"
#include "cli/run/noise.h"
#include "cli/show/progress.h"
#include "train/run.h"

/* What a checkpoint carries besides the model's state. Zeroed for a new run. */
typedef struct History {
    int64_t checkpoint_step; /* of the newest good one */
    int64_t metrics_bytes;
    int64_t warmup_steps;
    double training_seconds;
    Times times;
    Noise noise;           /* moves with each step */
    json_t *start_weights; /* the fingerprint of model.weights; NULL without them */
    json_t *environment;   /* what the bits depend on besides recipe and data */
    bool data_differs;     /* from the checkpoint's, so its scores do not compare with new ones */
    bool best_is_smoothed; /* by label smoothing, as in format 1, so it does not compare either */
} History;

typedef struct Recorder {
    const Job *job;
    Folder folder;
    History history;
    const char *recipe; /* resolved, as YAML */
    FILE *metrics;
    int step_hashes; /* a descriptor, or 0 */
    Events events;
    Progress progress;
    bool has_begun;    /* the folder's files describe this run, and no longer an earlier one */
    double checked_at; /* when the folder was last seen to be there */
    unsigned pending_signals; /* since the last checkpoint */

    int64_t first_step;
    StepState state; /* after the latest step */
    double seconds;  /* in steps since `first_step` */
    Times times;     /* of all steps, with the history's */
    bool validated;
    bool stopped_early;
    bool failed;
    Evaluation valid;
    json_t *best; /* as in best.json */
    json_t *transport_library;
} Recorder;

/* The fingerprint of the file that model.weights names; 0 if there is none to read. */
uint64_t start_weights_fingerprint(const Job *job);

/* With `job`, `folder` and `history` set: makes the folder describe a run that is at `snapshot`.
 * One that already holds the run is left as it is until the devices are ready. */
bool recorder_begin(Recorder *recorder, const Snapshot *snapshot, Error *err);
Observer recorder_observer(Recorder *recorder);
/* Makes the message fit for the user, and records it if the folder is this run's to write. */
void recorder_fail(Recorder *recorder, Error *err);
void recorder_free(Recorder *recorder);

/* These are for the observer. The first winds a folder that holds this run back to the step that
 * the run goes on from. */
bool recorder_take_over(Recorder *recorder, Error *err);
bool recorder_save_checkpoint(Recorder *recorder, const Snapshot *snapshot, Error *err);
/* Sets the error from errno, and returns false. */
bool recorder_metrics_failed(const Recorder *recorder, Error *err);
/* A run is worth more than its pictures, so failing to write those is only a warning. */
void recorder_warn(Recorder *recorder, Error *err);

/* After a task that did not fail: writes the weights and summary.json, and says how the
 * run ended. */
bool summary_conclude(int *status, Recorder *recorder, const Run *run, Error *err);
/* Otherwise: writes summary.json if it can, and says what a resume would lose. A later call
 * only renews the file. */
void summary_record_failure(Recorder *recorder, const Error *failure);
