/* PyTorch's SGD. */
#include "model/optim/update.h"

static bool init(Optimizer *optimizer, Arena *arena, Error *err)
{
    const OptimizerSettings *settings = optimizer->settings;
    if (settings->nesterov && settings->momentum == 0)
        return settings_refuse(err, &settings->origin, "nesterov",
                               "it needs momentum; set optimizer.momentum, usually to 0.9");
    SgdParameters sgd = {(float)settings->momentum, settings->nesterov};
    optimizer->parameters = arena_copy(arena, &sgd, sizeof sgd);
    optimizer->state_count = sgd.momentum > 0;
    return true;
}

const OptimizerKind sgd_optimizer = {
    .keys = "momentum nesterov",
    .state_names = {"momentum_buffer"},
    .range_test_start = 1e-5,
    .init = init,
    .add_step = update_add_elementwise_step,
    .kernel = KERNEL_SGD,
};
