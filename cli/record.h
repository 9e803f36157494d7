/* What a run folder tells of its run, for the commands that only read it. */
#pragma once

#include "cli/folder.h"
#include "parallel/job.h"

typedef struct Record {
    const char *path;
    Item *document; /* recipe.yaml */
    Recipe recipe;
    json_t *summary; /* NULL while the run goes on */
} Record;

/* Needs neither the data nor a device. The record lives in `arena`; close it after a failure too.
 */
bool record_open(Record *record, Arena *arena, const char *path, Error *err);
void record_close(Record *record);

/* As in summary.json, or "unfinished" without one. */
const char *record_status(const Record *record);

/* Shows `visit` each object of the folder's metrics.jsonl in turn, lending it for the call. A last
 * line that is still being written is left out. */
typedef void MetricsVisitor(void *context, const json_t *line);
bool record_visit_metrics(const char *folder, MetricsVisitor *visit, void *context, Error *err);

/* The numbers of such a line; null is NaN. The keys are lent. */
enum { METRICS_MAX_NUMBERS = 64 };
typedef struct MetricsLine {
    bool validates; /* its split is not `train` */
    int count;
    const char *keys[METRICS_MAX_NUMBERS];
    double values[METRICS_MAX_NUMBERS];
} MetricsLine;

/* NaN if the line lacks it. */
double metrics_number(const MetricsLine *line, const char *key);

/* As record_visit_metrics, several times as fast. It starts at `cursor`, zeroed at first, and moves
 * that on, so that a growing file can be followed. */
typedef struct MetricsCursor {
    int64_t bytes;
    int64_t lines;
} MetricsCursor;
typedef void NumbersVisitor(void *context, const MetricsLine *line);
bool record_visit_numbers(MetricsCursor *cursor, const char *folder, NumbersVisitor *visit,
                          void *context, Error *err);
