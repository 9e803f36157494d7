/* A task's metrics, as JSON and in words. */
#pragma once

#include "train/rank.h"

/* With room for the job's classes. */
Evaluation evaluation_new(Job *job);

json_t *metrics_json(const Task *task, const Totals *totals);
/* The metrics and the counts. The second adds `classes`, for those with samples. */
json_t *evaluation_json(const Evaluation *evaluation, const Job *job);
json_t *evaluation_json_by_class(const Evaluation *evaluation, const Job *job);

/* "loss 0.1234, accuracy 96.10% on 100 samples" */
ShortText evaluation_text(const Evaluation *evaluation, const Job *job);
/* The main metrics of best.json, and that of train.best_by: "loss 0.1234, accuracy 96.10%". */
ShortText best_metrics_text(const json_t *best, const Job *job);

/* A line for each class with samples, on standard output. */
void evaluation_print_classes(const Evaluation *evaluation, const WeightsMeta *meta);
