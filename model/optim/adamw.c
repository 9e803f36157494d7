/* PyTorch's AdamW. */
#include "model/optim/update.h"

static bool init(Optimizer *optimizer, Arena *arena, Error *err)
{
    const OptimizerSettings *settings = optimizer->settings;
    if (settings->betas.count != 2)
        return settings_refuse(err, &settings->origin, "betas",
                               "it takes two numbers, such as [0.9, 0.999]");
    AdamWParameters adamw = {settings->betas.values[0], settings->betas.values[1], settings->eps};
    optimizer->parameters = arena_copy(arena, &adamw, sizeof adamw);
    optimizer->state_count = 2;
    return true;
}

const OptimizerKind adamw_optimizer = {
    .keys = "betas eps",
    .state_names = {"exp_avg", "exp_avg_sq"},
    .is_adaptive = true,
    .range_test_start = 1e-6,
    .init = init,
    .add_step = update_add_elementwise_step,
    .kernel = KERNEL_ADAMW,
};
