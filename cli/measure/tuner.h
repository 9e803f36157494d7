/* The search of `tune`: a range test, short trials of rates, the noise scale, and then a race of
 * the likeliest settings against the recipe's own. */
#pragma once

#include "cli/measure/race.h"
#include "cli/measure/tuning.h"

/* What takes the race to the recipe's full length, in runs of the recipe. */
enum { USUAL_BUDGET = 5 };

/* Starts zeroed, but for an open prober and the three members after it. */
typedef struct Tuner {
    Prober prober;
    double budget; /* in runs of the recipe, counted by their samples */
    bool keeps_batch;
    FILE *findings; /* which gets a line for each, at once */

    BatchRange batches;
    RangeTest range;
    const char *metric;
    Candidate *heats; /* the short trials, by rate */
    int heat_count;
    Candidate *finals; /* the first is the recipe as it stands */
    int final_count;
    int advised; /* among those */
    Speeds speeds;
} Tuner;

bool tuner_search(Tuner *tuner, Error *err);
