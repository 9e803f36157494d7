#include "train/tasks/task.h"

const Task *task_infer(const ModelSettings *model, const LossSettings *loss)
{
    Objective objective = model_text_format(model).objective;
    if (objective)
        return objective == OBJECTIVE_MASKED ? &masked_lm_task : &causal_lm_task;
    return loss->type == LOSS_MSE ? &regression_task : &classification_task;
}
