/* A task's metrics, as JSON and in words. */
#pragma once

#include "train/rank.h"

/* With room for the job's classes and predictions. */
Evaluation evaluation_new(Job *job);
void evaluation_free(Evaluation *evaluation);

static inline bool evaluation_has_predictions(const Evaluation *evaluation)
{
    return evaluation->totals.classes || evaluation->totals.errors;
}

json_t *metrics_json(const Task *task, const Totals *totals);
/* The metrics and the counts. A line of the log adds `confusion` if it is small. The last adds
 * that, and `classes`. */
json_t *evaluation_json(const Evaluation *evaluation, const Job *job);
json_t *evaluation_json_for_log(const Evaluation *evaluation, const Job *job);
json_t *evaluation_json_by_class(const Evaluation *evaluation, const Job *job);

typedef struct MetricsText {
    char text[256];
} MetricsText;

/* The main metrics, and that of train.best_by: "loss 0.1234, accuracy 96.10% on 100 samples". */
MetricsText evaluation_text(const Evaluation *evaluation, const Job *job);
/* Fewer, from best.json: "loss 0.1234, accuracy 96.10%". */
MetricsText best_metrics_text(const json_t *best, const Job *job);

/* On standard output: the metrics that evaluation_text leaves out, and a table of the classes. */
void evaluation_print_details(const Evaluation *evaluation, const Job *job);
