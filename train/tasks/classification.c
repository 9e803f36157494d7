#include "train/tasks/task.h"

const Task classification_task = {
    .name = "classification",
    .loss = LOSS_CROSS_ENTROPY,
};
