#include "train/tasks/task.h"

const Task masked_lm_task = {
    .name = "masked_lm",
    .loss = LOSS_CROSS_ENTROPY,
    .targets = &masked_token_targets,
    .predicts_tokens = true,
    .data_keys = "mask_rate",
    .metrics = (const Metric *const[]){&loss_metric, &accuracy_metric, &perplexity_metric, NULL},
};
