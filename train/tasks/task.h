/* A task is what a model learns to do: its targets, loss, metrics and predictions. It is
 * one file that defines NAME_task, and one entry of the registry below. */
#pragma once

#include "data/dataset.h"
#include "data/targets/targets.h"
#include "model/model.h"
#include "train/tasks/metrics.h"

#define TASKS(X) X(classification) X(regression) X(masked_lm) X(causal_lm)

typedef struct Job Job;

/* One part of the prediction for a sample, such as its class. */
typedef struct PredictionColumn {
    const char *name;
    enum {
        PREDICTED_TEXT,
        PREDICTED_PROBABILITY,
        PREDICTED_INDEX,  /* shown only in JSON */
        PREDICTED_OUTPUT, /* shown only in a table, as JSON lists all outputs anyway */
    } kind;
    const char *text;
    double number;
} PredictionColumn;

/* For a task whose model and data decide settings of each other. */
typedef struct TaskSetup {
    bool (*before_data)(DataRequest *request, Job *job, Error *err);
    bool (*after_data)(Job *job, Error *err);
    /* For a job that predicts without a data set: what its one sample is like. */
    bool (*describe_sample)(SampleFormat *format, Job *job, Error *err);
} TaskSetup;

typedef struct Task {
    const char *name;
    /* It suits the same families as this task. Required unless it is some family's default_task. */
    const struct Task *variant_of;
    Choice loss; /* the loss.type that it trains with */

    const Targets *targets;
    const TaskSetup *setup; /* optional */
    bool predicts_tokens;   /* a sample has many targets, which are counted as tokens */
    const char *data_keys;  /* optional: the data.* keys that change the targets, between spaces */

    /* Optional. check_data and advise are given a job that is open for training. */
    bool (*check_loss)(const LossSettings *loss, Error *err);
    bool (*check_data)(const Job *job, Error *err);
    void (*advise)(Job *job);

    /* Adds the loss, and the sums that metrics need, to a family's output. */
    bool (*build_loss)(Builder *builder, const ModelOutput *output, Error *err);

    /* Both end with NULL. null_metrics is optional: fields that its JSON always has, as null. */
    const Metric *const *metrics;
    const Metric *const *null_metrics;

    /* A task has one of these: it makes columns of each sample's outputs and gives their count, or
     * it answers texts. */
    int (*predict)(PredictionColumn **fields, Arena *arena, const WeightsMeta *meta,
                   const float *outputs);
    const struct Prompting *prompting;
} Task;

#define DECLARE(name) extern const Task name##_task;
TASKS(DECLARE)
#undef DECLARE

/* The choices of the recipe's `task`. The first is auto, whose row is NULL. */
extern const char *const task_names[];
extern const Task *const tasks[];

/* The task that follows from a model's family and its loss. */
const Task *task_infer(const ModelSettings *model, const LossSettings *loss);

/* Replaces auto with a task, gives `loss` the task's type unless it states one, and refuses a task,
 * model and loss that do not go together. `recipe` is the origin of the `task` key. */
bool task_resolve(Choice *choice, LossSettings *loss, const ModelSettings *model,
                  const Origin *recipe, Arena *arena, Error *err);

/* Refuses data whose kind of sample the task cannot make targets of. */
bool task_check_source(const Task *task, const DataSettings *data, const ModelSettings *model,
                       Arena *arena, Error *err);
