#include "train/tasks/task.h"

const Task causal_lm_task = {
    .name = "causal_lm",
    .loss = LOSS_CROSS_ENTROPY,
};
