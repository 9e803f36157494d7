/* A ranking as results.csv, best.yaml, a table and JSON. */
#pragma once

#include "cli/sweep/ranking.h"

/* Reads the ranking, and brings the two files up to date with it. */
bool results_collect(Ranking *ranking, Arena *arena, const Manifest *manifest, Error *err);

/* The first finished trial in the order of the ranking; -1 if there is none. */
int results_best_trial(const Ranking *ranking);

/* To standard output. */
void results_print(const Ranking *ranking);
json_t *results_json(const Ranking *ranking);

/* Brings the folder's results.csv and best.yaml up to date with its trials. */
bool sweep_collect(const char *path, Error *err);
