/* The recipe's `sweep` section. */
#pragma once

#include "train/job/job.h"

enum { SWEEP_MAX_TRIALS = 10000, SWEEP_MAX_KEYS = 64 };

/* What random search draws numbers from. */
typedef struct Interval {
    double low;
    double high;
    bool logarithmic;
    double multiple_of; /* 0 for any number */
    const char *unit;   /* what follows the number: "", "%", " steps" */
} Interval;

/* A swept key. */
typedef struct SweepAxis {
    const char *key;
    SourcePosition place;
    Item *const *values;
    int count; /* 0 for an interval */
    Interval interval;
} SweepAxis;

typedef struct SweepAxes {
    SweepAxis *keys;
    int count;
} SweepAxes;

typedef struct Halving {
    Origin origin;
    int64_t factor; /* 0 for no halving */
    int64_t rungs;
} Halving;

typedef struct SweepSettings {
    Origin origin;
    SweepAxes grid;
    SweepAxes random;
    int64_t draws;
    int64_t seed;
    Halving halving;
    int64_t trial_devices;
} SweepSettings;

/* Describes the section, which a Recipe does not hold: it is no part of any one run. */
extern const Field recipe_sweep;

/* `section` may be NULL. */
bool sweep_settings_read(SweepSettings *settings, const Item *section, Arena *arena, Error *err);

/* NULL if the key is not among them. */
SweepAxis *axes_find(const SweepAxes *axes, const char *key);
void axes_remove(SweepAxes *axes, const char *key);

/* For one run of a recipe that has the section: checks it, and warns that it is not used. */
bool sweep_set_aside(Job *job, const Item *section, Error *err);
