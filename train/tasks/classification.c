#include "train/tasks/task.h"

const Task classification_task = {
    .name = "classification",
    .loss = LOSS_CROSS_ENTROPY,
    .targets = &class_targets,
    .metrics = (const Metric *const[]){&loss_metric, &accuracy_metric, &top5_accuracy_metric, NULL},
};
