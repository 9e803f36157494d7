/* The short tests from which `tune` takes its candidates, and its timings. */
#pragma once

#include "cli/measure/probe.h"

enum { RANGE_TEST_STAGES = 60 }; /* of one rate each, and so its fewest steps */

typedef struct RangeTest {
    int64_t steps; /* 0 if it was not made */
    double first_rate, last_rate;
    double first_loss, least_loss; /* smoothed */
    double rate_of_least;
    double rate_of_rise; /* the first after that with a loss clearly above the first; or 0 */
    bool is_conclusive;  /* the loss clearly fell */
} RangeTest;

/* Smith's test: one run of about `steps`, whose rate grows exponentially. */
bool range_test(RangeTest *test, Prober *prober, Setup setup, int64_t steps, Error *err);

/* In samples; NaN if there is no estimate. It trains a little at a constant rate, since the scale
 * at the starting weights says little. */
bool noise_test(double *scale, Prober *prober, Setup setup, int64_t steps, double rate, Error *err);

enum { MAX_MICRO_TRIALS = 4 };

typedef struct Speeds {
    double own; /* the recipe's samples a second */
    /* From the advised micro-batch up. */
    struct MicroTrial {
        int64_t micro;
        double samples_per_second;
    } trials[MAX_MICRO_TRIALS];
    int count;
    bool are_telling; /* each timing was long enough to show */
} Speeds;

/* Times the recipe and `advised`, on about `samples` in all. */
bool speeds_measure(Speeds *speeds, Prober *prober, Setup advised, double samples, Error *err);
