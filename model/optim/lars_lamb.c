/* LARS and LAMB: SGD and AdamW with each tensor's step scaled by a trust ratio. That needs the
 * norms of whole tensors, so they take two phases: find the direction, then step along it. */
#include "model/optim/update.h"

extern const OptimizerKind sgd_optimizer, adamw_optimizer;

typedef struct TrustedStep {
    AdamWParameters direction;
    TrustParameters trust;
    SgdParameters step;
} TrustedStep;

/* LAMB's state is the moments of its direction, and LARS's the velocity of its step. */
static void add_trusted_step(Update *update, bool has_moments)
{
    static const Tensor absent[MAX_OPTIMIZER_STATES];
    const Optimizer *optimizer = update->optimizer;
    const TrustedStep *parameters = optimizer->parameters;
    const UpdateTables *tables = &update->memory->tables;
    double *norms = update->memory->trust_squared_norms;
    for (int i = 0; i < update->slice_count; i++) {
        const UpdateSlice *slice = &update->slices[i];
        const Tensor *moments = has_moments ? slice->optimizer_state : absent;
        Tensor own_norms = update_pairs(norms, TYPE_F64, slice->chunks);
        update_add_call(update, (Call){.kernel = KERNEL_DIRECTION,
                                       &parameters->direction,
                                       {slice->rates, update->state, slice->weights},
                                       {slice->gradients, own_norms, moments[0], moments[1]}});
    }
    update_end_phase(update, norms, TRUST_SQUARED_NORMS_PER_CHUNK);

    Range all = {0, optimizer->model->chunks};
    Tensor spans =
        update_pairs(tables->spans, TYPE_I32, (Range){0, optimizer->trust_ratio_tensors});
    /* The norm of LAMB's step has the weight decay in it already. */
    Tensor rates = has_moments ? (Tensor){0} : update_pairs(tables->rates, TYPE_F64, all);
    if (optimizer->trust_ratio_tensors)
        update_add_call(update, (Call){.kernel = KERNEL_TRUST,
                                       &parameters->trust,
                                       {update_pairs(norms, TYPE_F64, all), spans, rates},
                                       {update_vector(tables->trust, TYPE_F32, all)}});
    for (int i = 0; i < update->slice_count; i++) {
        const UpdateSlice *slice = &update->slices[i];
        const Tensor *velocity = has_moments ? absent : slice->optimizer_state;
        Tensor trust = update_vector(tables->trust, TYPE_F32, slice->chunks);
        update_add_call(update, (Call){.kernel = KERNEL_SGD,
                                       &parameters->step,
                                       {slice->gradients, slice->rates, update->state, trust},
                                       {slice->weights, *velocity, {0}, slice->low_precision}});
    }
}

static bool init_lars(Optimizer *optimizer, Arena *arena, Error *err)
{
    if (!sgd_optimizer.init(optimizer, arena, err))
        return false;
    const OptimizerSettings *settings = optimizer->settings;
    TrustedStep lars = {.trust = {settings->trust_coefficient, settings->eps},
                        .step = *(SgdParameters *)optimizer->parameters};
    optimizer->parameters = arena_copy(arena, &lars, sizeof lars);
    optimizer->uses_trust = true;
    return true;
}

static void add_lars_step(Update *update)
{
    add_trusted_step(update, false);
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
    add_trusted_step(update, true);
}

const OptimizerKind lamb_optimizer = {
    .keys = "betas eps",
    .state_names = {"exp_avg", "exp_avg_sq"},
    .is_adaptive = true,
    .range_test_start = 1e-5,
    .init = init_lamb,
    .add_step = add_lamb_step,
};
