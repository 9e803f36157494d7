/* How training is going, on standard error: a bar on a terminal, and otherwise a line now
 * and then. */
#pragma once

#include "train/job/job.h"

typedef struct Progress {
    const Job *job;
    bool is_terminal;
    bool bar_shown;
    int64_t first_step;
    int64_t first_count; /* of the unit whose rate is shown */
    double shown_at;
    /* Since the last showing. */
    double loss_sum;
    double weight;
    double loss;
} Progress;

/* Whether standard error can show a bar. */
bool progress_has_terminal(void);

Progress progress_start(const Job *job, const StepState *first);

/* `seconds` is the time in training steps since `first_step`. */
void progress_step(Progress *progress, const StepState *state, double seconds);

/* `done` is from 0 to 1. */
void progress_draw_bar(Progress *progress, double done, const char *text);

/* Prints a line that stays. */
void progress_say(Progress *progress, const char *format, ...) PRINTF_LIKE(2);

void progress_clear(Progress *progress);
