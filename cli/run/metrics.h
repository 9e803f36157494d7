/* Reading a run's metrics.jsonl. */
#pragma once

#include "base/error.h"

/* The numbers of one line; null is NaN. The keys are lent. */
enum { METRICS_MAX_NUMBERS = 64 };
typedef struct MetricsLine {
    bool validates; /* its split is not `train` */
    int count;
    const char *keys[METRICS_MAX_NUMBERS];
    double values[METRICS_MAX_NUMBERS];
} MetricsLine;

/* NaN if the line lacks it. */
double metrics_number(const MetricsLine *line, const char *key);

typedef struct MetricsCursor {
    int64_t bytes;
    int64_t lines;
} MetricsCursor;

typedef void MetricsVisitor(void *context, const MetricsLine *line);

/* Shows `visit` each line in turn, but for a last one that is still being written. It starts at
 * `cursor`, zeroed at first, and moves that on, so that a growing file can be followed. */
bool metrics_visit(MetricsCursor *cursor, const char *folder, MetricsVisitor *visit, void *context,
                   Error *err);
