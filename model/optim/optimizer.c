#include "model/optim/optimizer.h"

/* The registry: each line has a row NAME_optimizer. */
#define OPTIMIZERS(X) X(adamw) X(sgd) X(lars) X(lamb)

#define DECLARE(name) extern const OptimizerKind name##_optimizer;
#define ROW(name) &name##_optimizer,
#define NAME(name) #name,
OPTIMIZERS(DECLARE)
static const OptimizerKind *const kinds[] = {OPTIMIZERS(ROW)};
static const char *const types[] = {OPTIMIZERS(NAME) NULL};

static Field fields[] = {
    {FIELD(OptimizerSettings, type), .default_text = "adamw", .choices = types,
     .help = "The rule. adamw and sgd have PyTorch's formulas. lars and lamb, for large batches, "
             "scale the step of each tensor that decays by its norm."},
    {FIELD(OptimizerSettings, weight_decay), .default_text = "0", .min = {CLOSED, 0},
     .help = "Added to the gradient by sgd and lars, and applied apart from it by adamw and lamb."},
    {FIELD(OptimizerSettings, decay_all), .default_text = "false",
     .help = "Whether norm weights and biases decay too, as they do in a plain PyTorch optimizer."},
    {FIELD(OptimizerSettings, momentum), .default_text = "0", .min = {CLOSED, 0}, .max = {OPEN, 1},
     .help = "Decay of the velocity."},
    {FIELD(OptimizerSettings, nesterov), .default_text = "false",
     .help = "Whether to use Nesterov's momentum."},
    {FIELD(OptimizerSettings, betas), .default_text = "[0.9, 0.999]", .min = {CLOSED, 0},
     .max = {OPEN, 1}, .help = "Decay of the gradient's average and of its square's."},
    {FIELD(OptimizerSettings, eps), .default_text = "1e-8", .min = {CLOSED, 1e-30},
     .help = "Added to the divisor of a step."},
    {FIELD(OptimizerSettings, trust_coefficient), .default_text = "0.001", .min = {OPEN, 0},
     .help = "The size of a tensor's step, as a part of its norm, at a rate of 1."},
};

const Section optimizer_section = {"optimizer", "How a gradient changes the weights.",
                                   SECTION(OptimizerSettings, fields), .shorthand = "type"};

/* A key that any row lists applies only to the rows that do. */
__attribute__((constructor)) static void assign_keys(void)
{
    static Arena arena; /* lives as long as the process */
    for (Field *field = fields; field < fields + COUNT_OF(fields); field++)
        for (int type = 0; types[type]; type++)
            if (words_include(kinds[type]->keys, field->key))
                field->only = field->only ? arena_format(&arena, "%s %s", field->only, types[type])
                                          : types[type];
}

const OptimizerKind *optimizer_kind(const OptimizerSettings *settings)
{
    return kinds[settings->type];
}

static bool weight_decays(const Optimizer *optimizer, const Weight *weight)
{
    return weight->kind == WEIGHT_PARAMETER && (weight->decays || optimizer->settings->decay_all);
}

bool optimizer_init(Optimizer *optimizer, const OptimizerSettings *settings, const Model *model,
                    StepSize step, double clip_norm, Arena *arena, Error *err)
{
    *optimizer = (Optimizer){
        .settings = settings,
        .model = model,
        .overflow_check = {.nominal_targets = (double)step.targets,
                           .scales_loss = model->scales_loss},
        .clip = {fmax(clip_norm, 0)},
        .running = {(double)step.norm_groups},
    };
    while ((int64_t)1 << optimizer->overflow_check.micro_batch_bits < step.micro_batches)
        optimizer->overflow_check.micro_batch_bits++;
    const OptimizerKind *kind = optimizer_kind(settings);
    if (!kind->init(optimizer, arena, err))
        return false;
    for (int i = 0; i < optimizer->state_count; i++)
        optimizer->state_names[i] = kind->state_names[i];
    for (int w = 0; optimizer->uses_trust && w < model->weight_count; w++)
        optimizer->trust_ratio_tensors += weight_decays(optimizer, &model->weights[w]);
    return true;
}

/* PyTorch moves BatchNorm's running statistics once for each forward pass. A step here moves them
 * as far as all its norm groups together would, so their memory does not grow with the batch. */
static float step_momentum(const Optimizer *optimizer, const Weight *statistic)
{
    return (float)bias_correction(1 - (double)statistic->momentum,
                                  (int64_t)optimizer->running.groups);
}

void optimizer_fill_tables(const UpdateTables *tables, const Optimizer *optimizer)
{
    const Model *model = optimizer->model;
    int32_t *span = tables->spans;
    for (int w = 0; w < model->weight_count; w++) {
        const Weight *weight = &model->weights[w];
        int64_t count = shape_elements(weight->shape);
        float momentum = step_momentum(optimizer, weight);
        for (int64_t i = 0; weight->kind == WEIGHT_STATISTIC && i < count; i++)
            tables->momentum[weight->offset + i] = momentum;
        for (int64_t i = 0; weight->kind == WEIGHT_PARAMETER && i < count; i += CHUNK)
            tables->lengths[(weight->offset + i) / CHUNK] = (uint16_t)smaller(count - i, CHUNK);
        if (!weight_decays(optimizer, weight))
            continue;
        memset(tables->decays + weight->offset / CHUNK, 1, divide_up(count, CHUNK));
        if (optimizer->uses_trust) {
            *span++ = (int32_t)(weight->offset / CHUNK);
            *span++ = (int32_t)divide_up(count, CHUNK);
        }
    }
    for (int64_t chunk = 0; optimizer->uses_trust && chunk < model->chunks; chunk++)
        tables->trust[chunk] = 1;
}
