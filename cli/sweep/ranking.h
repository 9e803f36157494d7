/* All of a sweep's trials as they stand, grouped into settings and ranked; and halving's cuts. It
 * may be read while trials go on. */
#pragma once

#include "cli/sweep/outcome.h"

/* One setting of the swept keys, with its repeats over `seed`. */
typedef struct Setting {
    const char **values;  /* of each key, as YAML */
    const char *status;   /* "finished" if all repeats are; else that of one that is not */
    const char **folders; /* of the repeats that have begun */
    int folder_count;
    int scored;    /* repeats */
    double mean;   /* of the metric over those; NaN with none */
    double spread; /* their standard deviation; NaN with fewer than two */
    int first_trial;
    int last_round;     /* that it may take part in, as far as the cuts have gone */
    int round;          /* at whose end its mean was taken; -1 without one */
    bool is_broken;     /* a repeat diverged or failed */
    bool has_undefined; /* a repeat's score is, so that the mean is of the luckier ones */
    double cost;        /* the mean, with its sign such that lower is better */
} Setting;

typedef struct Ranking {
    const Manifest *manifest;
    int key_count; /* without the seeds */
    bool higher_is_better;
    int round;                      /* the one that is open: the number of cuts made */
    TrialOutcome *outcomes;         /* by trial */
    bool has_metric[KNOWN_METRICS]; /* some trial has a value of it */
    /* Those whose repeats all ran come first, then those that went further, then by the mean. */
    Setting *settings;
    int count;
} Ranking;

bool ranking_read(Ranking *ranking, Arena *arena, const Manifest *manifest, Error *err);

/* Whether every trial of the open round has reached its end, diverged or failed. */
bool ranking_round_is_over(const Ranking *ranking);

/* Ends the open round for good: records which settings go on. The caller has the lock. */
bool ranking_cut(const Ranking *ranking, Error *err);
