/* What `tune` measures. */
#pragma once

#include "cli/measure/probe.h"

typedef struct RangeTest {
    int64_t steps;
    double first_rate, last_rate;
    double first_loss, least_loss; /* smoothed */
    double rate_of_least;
    double rate; /* to train with; 0 if the loss never clearly fell */
} RangeTest;

/* Smith's test: one short run whose rate grows exponentially, at the recipe's batch. */
bool range_test(RangeTest *test, Prober *prober, Error *err);

typedef struct NoiseTest {
    int64_t steps;
    double scale; /* in samples; NaN if there is no estimate */
} NoiseTest;

/* Trains a little at a constant rate, since the scale at the starting weights says little. */
bool noise_test(NoiseTest *test, Prober *prober, double rate, Error *err);

enum { MAX_MICRO_TRIALS = 12 };

typedef struct MicroSearch {
    struct MicroTrial {
        int64_t micro;
        double samples_per_second;
    } trials[MAX_MICRO_TRIALS];
    int count;
    int64_t best;
} MicroSearch;

/* `global` is a multiple of the recipe's micro-batch, which wins unless another is
 * clearly faster. */
bool micro_search(MicroSearch *search, Prober *prober, int64_t global, Error *err);
