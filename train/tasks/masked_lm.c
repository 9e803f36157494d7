#include "train/tasks/task.h"

const Task masked_lm_task = {
    .name = "masked_lm",
    .loss = LOSS_CROSS_ENTROPY,
};
