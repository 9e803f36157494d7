/* A task is what a model learns to do: its targets, loss, metrics and predictions. It is
 * one file that defines NAME_task, and one entry of the registry below. */
#pragma once

#include "data/dataset.h"
#include "data/targets/targets.h"
#include "kernels/update.h"
#include "model/model.h"
#include "train/metrics/predictions.h"

#define TASKS(X) X(classification) X(multilabel) X(regression) X(masked_lm) X(causal_lm)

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
    /* In place of those two, a list of values of this kind; NULL otherwise. */
    const struct PredictionColumn *items;
    int count;
} PredictionColumn;

/* The result of a pass over a split. The task's metrics are computed from `totals`. */
typedef struct Evaluation {
    Totals totals;
    bool not_finite; /* some sample's loss was NaN or infinite */
    int64_t samples; /* those that were scored */
    int64_t damaged; /* samples that were left out */
    /* What totals.targets counts: its key in JSON, and its noun in a sentence. */
    const char *targets_key, *targets_noun;
    /* The caller's, or both NULL. The first has room for one for each output. */
    ClassCounts *classes;
    Predictions *predictions; /* filled if `totals` has a list from them */
    double seconds;
} Evaluation;

/* What `predict` gives for an input. */
typedef enum PredictionKind {
    PREDICTS_COLUMNS, /* by Task.predict */
    PREDICTS_TEXT,    /* by Task.prompting */
} PredictionKind;

typedef struct Task {
    const char *name;
    /* It suits the same families as this task. Required unless it is some family's default_task. */
    const struct Task *variant_of;
    Choice loss; /* the loss.type that it trains with */

    const Targets *targets;
    const char *data_keys; /* optional: the data.* keys that change the targets, between spaces */

    /* Optional. check_data and advise are given a job that is open for training. */
    bool (*check_loss)(const LossSettings *loss, Error *err);
    bool (*check_data)(const Job *job, Error *err);
    void (*advise)(Job *job);

    /* Optional. The bias that an output of a new head starts with, on pretrained weights. */
    float (*head_bias)(const Job *job, int64_t output);

    /* Adds the loss, and the sums that metrics need, to a family's output. */
    bool (*build_loss)(Builder *builder, const ModelOutput *output, Error *err);

    /* Optional. Completes an evaluation that has taken each target for a sample. `sums` are the
     * graph's, from its loss on. */
    void (*read_evaluation)(Evaluation *evaluation, const ExactSum *sums, const Job *job,
                            Split split);
    bool lists_classes; /* its evaluations have the list `classes` */

    /* Both end with NULL. null_metrics is optional: fields that its JSON always has, as null. */
    const Metric *const *metrics;
    const Metric *const *null_metrics;

    PredictionKind prediction;
    const char
        *predict_options;  /* optional: those of the command's that it heeds, between spaces */
    bool predicts_in_fp32; /* as for one row, casting the weights costs more than the matmuls */
    /* Makes columns of a sample's outputs, and gives their count. `top` is --top, or 0. */
    int (*predict)(PredictionColumn **fields, Arena *arena, const WeightsMeta *meta,
                   const float *outputs, int64_t top);
    const struct Prompting *prompting;
    const char *peft_type; /* optional: the task_type of a language model's adapter in peft */
} Task;

#define DECLARE(name) extern const Task name##_task;
TASKS(DECLARE)
#undef DECLARE

/* The choices of the recipe's `task`. The first is auto, whose row is NULL. */
extern const char *const task_names[];
extern const Task *const tasks[];

/* The task that follows from a model's family, its loss and the data's labels. */
const Task *task_infer(const ModelSettings *model, const LossSettings *loss,
                       const DataSettings *data);

/* Replaces auto with a task, gives `loss` the task's type unless it states one, and refuses a task,
 * model and loss that do not go together. `recipe` is the origin of the `task` key. */
bool task_resolve(Choice *choice, LossSettings *loss, const ModelSettings *model,
                  const DataSettings *data, const Origin *recipe, Arena *arena, Error *err);

/* Refuses a data.* key that only other tasks heed, unless it has its default. */
bool task_check_data_keys(const Task *task, const DataSettings *data, Arena *arena, Error *err);

/* The keys that only other tasks heed, between spaces: "data.mask_rate loss.label_smoothing". */
const char *task_unsuited_keys(Arena *arena, const Task *task);
