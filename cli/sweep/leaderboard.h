/* What a sweep folder holds so far, ranked. It may be read while trials go on. */
#pragma once

#include "base/arena.h"
#include "base/error.h"

/* One setting of the swept keys, with its repeats over `seed`. */
typedef struct LeaderboardRow {
    const char **values;  /* of each key, as YAML */
    const char *status;   /* "finished" if all repeats are; else that of one that is not */
    const char **folders; /* of the repeats that have begun */
    int folder_count;
    int scored;    /* repeats */
    double mean;   /* of the metric over those; NaN with none */
    double spread; /* their standard deviation; NaN with fewer than two */
} LeaderboardRow;

typedef struct Leaderboard {
    const char **keys; /* the swept ones, without `seed` */
    int key_count;
    const char *metric; /* such as "valid accuracy" or "train loss" */
    bool higher_is_better;
    bool is_fraction;
    LeaderboardRow *ranked; /* the best first */
    int count;
} Leaderboard;

bool folder_holds_sweep(const char *path);
bool leaderboard_read(Leaderboard *leaderboard, Arena *arena, const char *path, Error *err);

/* Brings the folder's results.csv and best.yaml up to date with its trials. */
bool sweep_collect(const char *path, Error *err);
