/* The runs that a page shows side by side. */
#pragma once

#include "cli/report/curve.h"
#include "cli/run/record.h"

/* The curves of the first few are read, and drawn. */
enum { RUNS_DRAWN = 24 };
/* More than these crowd a chart. */
enum { RUNS_FEW = 3 };

/* What has a curve. Metric i of all_metrics is TRAIN_LOSS + i and VALID_LOSS + i. */
typedef enum Quantity {
    TRAIN_LOSS,
    VALID_LOSS = TRAIN_LOSS + KNOWN_METRICS,
    LEARNING_RATE = VALID_LOSS + KNOWN_METRICS,
    GRADIENT_NORM,
    NOISE_SCALE,
    SPEED,
    QUANTITY_COUNT,
} Quantity;

static inline bool is_validation(Quantity quantity)
{
    return quantity >= VALID_LOSS && quantity < LEARNING_RATE;
}

/* NULL if it is not a metric of a task. */
static inline const Metric *quantity_metric(Quantity quantity)
{
    return quantity < LEARNING_RATE ? all_metrics[quantity % KNOWN_METRICS] : NULL;
}

typedef struct ReportedRun {
    const char *name;
    Record record;
    Curve *curves; /* by Quantity; NULL if the run is not drawn */
    /* From the summary, or else from the latest metrics. NaN if unknown. */
    double reached[MEASURE_COUNT];
    double latest[QUANTITY_COUNT];
} ReportedRun;

typedef struct Runs {
    ReportedRun *runs;
    int count;
} Runs;

/* Adds the run in `path`, one of `expected`, unless this fails. */
bool runs_add(Runs *runs, Arena *arena, const char *path, const char *name, int expected,
              Error *err);
void runs_close(Runs *runs);

bool run_diverged(const ReportedRun *run);
double run_speed(const ReportedRun *run);
/* Whether any has a latest value of it. */
bool runs_have(const Runs *runs, Quantity quantity);
