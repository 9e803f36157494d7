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
    {FIELD_OF(OptimizerSettings, groups, &field_parameter_groups), .known_as = "param_groups",
     .section = &parameter_group_section,
     .help = "Parameter groups, such as [{weights: \"fc.*\", lr_factor: 10}]. A weight belongs to "
             "the first that names it."},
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

static WeightRule rule_of(const OptimizerSettings *settings, const Weight *weight)
{
    const ParameterGroup *group = groups_find(settings->groups, weight);
    WeightRule rule = {group, .rates.lr_factor = group ? group->lr_factor : 1};
    if (group && group->weight_decay != SETTING_AUTO) {
        rule.decays = group->weight_decay > 0;
        rule.rates.weight_decay = group->weight_decay;
    } else if (weight->decays || settings->decay_all) {
        rule.decays = true;
        rule.rates.weight_decay = settings->weight_decay;
    }
    return rule;
}

static void assign_rules(Optimizer *optimizer, UpdateOptions options, Arena *arena)
{
    const Model *model = optimizer->model;
    int *depths = ARENA_NEW(arena, int, model->weight_count);
    if (options.layer_decay > 0)
        optimizer->head_depth = groups_find_depths(depths, model, options.family);
    optimizer->rules = ARENA_NEW(arena, WeightRule, model->weight_count);
    for (int w = 0; w < model->weight_count; w++) {
        if (model->weights[w].kind != WEIGHT_PARAMETER)
            continue;
        WeightRule rule = rule_of(optimizer->settings, &model->weights[w]);
        for (int depth = depths[w]; depth < optimizer->head_depth; depth++)
            rule.rates.lr_factor *= options.layer_decay;
        optimizer->rules[w] = rule;
        optimizer->trust_ratio_tensors += optimizer->uses_trust && rule.decays;
    }
}

bool optimizer_init(Optimizer *optimizer, const OptimizerSettings *settings, const Model *model,
                    StepSize step, UpdateOptions options, Arena *arena, Error *err)
{
    *optimizer = (Optimizer){
        .settings = settings,
        .model = model,
        .overflow_check = {.nominal_targets = (double)step.targets,
                           .scales_loss = model->scales_loss},
        .has_ema = options.ema > 0,
        .clip = {fmax(options.clip_norm, 0)},
        .running = {(double)step.norm_groups},
    };
    while ((int64_t)1 << optimizer->overflow_check.micro_batch_bits < step.micro_batches)
        optimizer->overflow_check.micro_batch_bits++;
    const OptimizerKind *kind = optimizer_kind(settings);
    if (!kind->init(optimizer, arena, err) || !groups_check(settings->groups, model, err))
        return false;
    for (int i = 0; i < optimizer->state_count; i++)
        optimizer->state_names[i] = kind->state_names[i];
    if (optimizer->has_ema)
        optimizer->state_names[optimizer->state_count++] = CURRENT_WEIGHTS;
    assign_rules(optimizer, options, arena);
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
        const WeightRule *rule = &optimizer->rules[w];
        for (int64_t i = 0; weight->kind == WEIGHT_PARAMETER && i < count; i += CHUNK) {
            int64_t chunk = (weight->offset + i) / CHUNK;
            tables->lengths[chunk] = (uint16_t)smaller(count - i, CHUNK);
            tables->rates[chunk] = rule->rates;
        }
        if (optimizer->uses_trust && rule->decays) {
            *span++ = (int32_t)(weight->offset / CHUNK);
            *span++ = (int32_t)divide_up(count, CHUNK);
        }
    }
    for (int64_t chunk = 0; optimizer->uses_trust && chunk < model->chunks; chunk++)
        tables->trust[chunk] = 1;
}
