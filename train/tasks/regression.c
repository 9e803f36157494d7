#include "train/tasks/task.h"

const Task regression_task = {
    .name = "regression",
    .loss = LOSS_MSE,
    .variant_of = &classification_task,
    .targets = &value_targets,
    .metrics = (const Metric *const[]){&loss_metric, NULL},
    .null_metrics = (const Metric *const[]){&accuracy_metric, &top5_accuracy_metric, NULL},
};
