/* A task is what a model learns to do: its targets, head and loss, metrics and predictions. */
#pragma once

#include "model/model.h"

typedef struct Task {
    const char *name;
    Choice loss; /* the loss.type that it trains with */
} Task;

extern const Task classification_task, regression_task, masked_lm_task, causal_lm_task;

/* The task that follows from a model's family and its loss. */
const Task *task_infer(const ModelSettings *model, const LossSettings *loss);
