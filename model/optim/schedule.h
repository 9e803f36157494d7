/* The learning rate: a function of the step and the global batch alone. */
#pragma once

#include "base/config/settings.h"
#include "base/warnings.h"

enum { SCALING_NONE, SCALING_LINEAR, SCALING_SQRT };

/* A second warm-up, with which an extended run climbs to its new schedule. Zeroed without one. */
typedef struct Rewarm {
    Origin origin;
    int64_t after; /* a step */
    double from;
    int64_t steps;
} Rewarm;

typedef struct LrSettings {
    Origin origin;
    double base;
    int64_t base_batch;
    Choice scaling;
    Duration warmup;
    Choice schedule;
    Duration cooldown;
    double final_fraction;
    Durations milestones;
    double factor;
    double layer_decay; /* 0 if not given */
    Rewarm rewarm;
} LrSettings;

extern const Section lr_section;

/* What turns a duration into steps. */
typedef struct Timeline {
    int64_t global_batch;
    int64_t epoch_steps;
    int64_t steps;      /* of the whole run; 0 while that is being worked out */
    double step_tokens; /* on average; 0 unless the data is text */
} Timeline;

/* Samples and tokens round up, and epochs and percentages to the nearest step, but not to none.
 * UNIT_NONE is 0. `origin` and `key` place the error. */
bool timeline_steps(int64_t *steps, const Timeline *timeline, Duration duration,
                    const Origin *origin, const char *key, Error *err);

typedef struct Schedule {
    const LrSettings *settings;
    double peak;
    const char *derivation; /* of the peak, in words */
    const char *decay;      /* what follows the warm-up, in words */
    int64_t warmup_steps;
    int64_t cooldown_steps; /* of wsd */
    int64_t steps;
    int64_t *milestones;
} Schedule;

bool schedule_init(Schedule *schedule, const LrSettings *settings, const Timeline *timeline,
                   Warnings *warnings, Error *err);

/* `step` counts from 0. */
double schedule_rate(const Schedule *schedule, int64_t step);

/* The decay that an average of the weights has in this step, on its way up to `decay`. */
double schedule_ema_decay(double decay, int64_t step);
