#include "train/tasks/task.h"

const Task causal_lm_task = {
    .name = "causal_lm",
    .loss = LOSS_CROSS_ENTROPY,
    .targets = &next_token_targets,
    .predicts_tokens = true,
    .metrics = (const Metric *const[]){&loss_metric, &accuracy_metric, &perplexity_metric,
                                       &bits_per_byte_metric, NULL},
};
