/* What has become of one trial, as its files tell. */
#pragma once

#include "cli/sweep/comparable.h"
#include "cli/sweep/manifest.h"

typedef enum TrialStatus {
    TRIAL_FINISHED,
    TRIAL_PAUSED,  /* at a rung */
    TRIAL_DROPPED, /* there; only the ranking knows */
    TRIAL_PENDING,
    TRIAL_UNFINISHED, /* it is running, or its sweep was killed */
    TRIAL_INTERRUPTED,
    TRIAL_DIVERGED,
    TRIAL_FAILED,
} TrialStatus;

extern const char *const trial_status_names[];

/* A figure that it lacks is NaN. */
typedef struct TrialOutcome {
    TrialStatus status;
    const char *error; /* why it failed or diverged; else "" */
    int round;         /* the last whose end it has reached, with a score; else -1 */
    double score;      /* by the sweep's metric */
    double valid[KNOWN_METRICS];
    double train_loss; /* the mean of those logged in the last tenth of its steps */
    double steps;
    double samples;
    double samples_per_second;
    double training_seconds;
} TrialOutcome;

bool outcome_read(TrialOutcome *result, Arena *arena, const Manifest *manifest, int trial,
                  Error *err);

/* A crash leaves no summary, so the sweep notes it. NULL removes the note. */
bool outcome_note_failure(const Manifest *manifest, int trial, const Error *failure, Error *err);

/* Whether running it up to the end of this round again would give nothing new. */
static inline bool outcome_is_settled(const TrialOutcome *outcome, int round)
{
    return outcome->round >= round || outcome->status == TRIAL_DIVERGED;
}
