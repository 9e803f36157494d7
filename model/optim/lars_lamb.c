/* LARS and LAMB: SGD and AdamW with each tensor's step scaled by a trust ratio. That needs the
 * norms of whole tensors, so they take two phases: find the direction, then step along it. */
#include "model/optim/update.h"

extern const OptimizerKind sgd_optimizer, adamw_optimizer;

typedef struct TrustedStep {
    AdamWParameters direction; /* applies the weight decay */
    TrustParameters trust;
    SgdParameters step;
} TrustedStep;

static void add_trusted_step(Update *update, Tensor mean, Tensor square, Tensor velocity)
{
    const Optimizer *optimizer = update->optimizer;
    const TrustedStep *parameters = optimizer->parameters;
    const UpdateTables *tables = &update->memory->tables;
    double *norms = update->memory->trust_squared_norms;
    Tensor own_norms = update_pairs(norms, TYPE_F64, update->chunks);
    update_add_call(update, (Call){.kernel = KERNEL_DIRECTION,
                                   &parameters->direction,
                                   {update->decays, update->state, update->weights},
                                   {update->gradients, own_norms, mean, square}});
    update_end_phase(update, norms, TRUST_SQUARED_NORMS_PER_CHUNK);

    Range all = {0, optimizer->model->chunks};
    Tensor spans =
        update_pairs(tables->spans, TYPE_I32, (Range){0, optimizer->trust_ratio_tensors});
    if (optimizer->trust_ratio_tensors)
        update_add_call(update, (Call){.kernel = KERNEL_TRUST,
                                       &parameters->trust,
                                       {update_pairs(norms, TYPE_F64, all), spans},
                                       {update_vector(tables->trust, TYPE_F32, all)}});
    Tensor trust = update_vector(tables->trust, TYPE_F32, update->chunks);
    update_add_call(update, (Call){.kernel = KERNEL_SGD,
                                   &parameters->step,
                                   {update->gradients, update->decays, update->state, trust},
                                   {update->weights, velocity, {0}, update->low_precision}});
}

static bool init_lars(Optimizer *optimizer, Arena *arena, Error *err)
{
    if (!sgd_optimizer.init(optimizer, arena, err))
        return false;
    const OptimizerSettings *settings = optimizer->settings;
    TrustedStep lars = {{.weight_decay = settings->weight_decay},
                        {settings->trust_coefficient, settings->weight_decay, settings->eps},
                        {.momentum = (float)settings->momentum, .nesterov = settings->nesterov}};
    optimizer->parameters = arena_copy(arena, &lars, sizeof lars);
    optimizer->uses_trust = true;
    return true;
}

static void add_lars_step(Update *update)
{
    add_trusted_step(update, (Tensor){0}, (Tensor){0}, update->optimizer_state[0]);
}

const OptimizerKind lars_optimizer = {
    .keys = "momentum nesterov eps trust_coefficient",
    .state_names = {"momentum_buffer"},
    .range_test_start = 1e-3,
    .init = init_lars,
    .add_step = add_lars_step,
};

static bool init_lamb(Optimizer *optimizer, Arena *arena, Error *err)
{
    if (!adamw_optimizer.init(optimizer, arena, err))
        return false;
    TrustedStep lamb = {*(AdamWParameters *)optimizer->parameters, .trust.coefficient = 1};
    optimizer->parameters = arena_copy(arena, &lamb, sizeof lamb);
    optimizer->uses_trust = true;
    return true;
}

static void add_lamb_step(Update *update)
{
    add_trusted_step(update, update->optimizer_state[0], update->optimizer_state[1], (Tensor){0});
}

const OptimizerKind lamb_optimizer = {
    .keys = "betas eps",
    .state_names = {"exp_avg", "exp_avg_sq"},
    .is_adaptive = true,
    .range_test_start = 1e-5,
    .init = init_lamb,
    .add_step = add_lamb_step,
};
