/* Settings of one recipe, trained side by side as the trials of a sweep. */
#pragma once

#include "cli/measure/candidates.h"
#include "cli/measure/probe.h"

typedef struct Race {
    Candidate *candidates;
    int count;
    double length;      /* as a part of the recipe's run, whose schedule is compressed to fit */
    FILE *findings;     /* which gets each result as it comes */
    const char *metric; /* of the scores, once it has begun */
} Race;

/* Trains each candidate, and fills in its result. Divergence is no failure. */
bool race_run(Race *race, Prober *prober, Error *err);

/* Overrides that give the recipe's times in steps as samples, which last as long at any batch. */
Texts race_restated_steps(Job *job);

/* What one whole run trains on, at the batch that drops the least. */
double race_run_samples(const Job *job);
