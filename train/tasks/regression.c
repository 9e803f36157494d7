#include "train/tasks/task.h"

const Task regression_task = {
    .name = "regression",
    .loss = LOSS_MSE,
};
