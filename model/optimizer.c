#include "model/optimizer.h"

enum { ADAMW, SGD };
static const char *const types[] = {[ADAMW] = "adamw", [SGD] = "sgd", NULL};

static const Field fields[] = {
    {FIELD(OptimizerSettings, type), .fallback = "adamw", .choices = types,
     .help = "The rule, with PyTorch's formulas."},
    {FIELD(OptimizerSettings, weight_decay), .fallback = "0", .min = {CLOSED, 0},
     .help = "Added to the gradient by sgd, and applied apart from it by adamw."},
    {FIELD(OptimizerSettings, decay_all), .fallback = "false",
     .help = "Whether norm gains and biases decay too, as they do in a plain PyTorch optimizer."},
    {FIELD(OptimizerSettings, momentum), .fallback = "0", .min = {CLOSED, 0}, .max = {OPEN, 1},
     .only = "sgd", .help = "Decay of the velocity."},
    {FIELD(OptimizerSettings, nesterov), .fallback = "false", .only = "sgd",
     .help = "Whether to use Nesterov's momentum."},
    {FIELD(OptimizerSettings, betas), .fallback = "[0.9, 0.999]", .min = {CLOSED, 0},
     .max = {OPEN, 1}, .only = "adamw",
     .help = "Decay of the gradient's average and of its square's."},
    {FIELD(OptimizerSettings, eps), .fallback = "1e-8", .min = {CLOSED, 1e-30}, .only = "adamw",
     .help = "Added to the root of the squared gradient's average."},
};

const Section optimizer_section = {"optimizer", "How a gradient changes the weights.",
                                   SECTION(OptimizerSettings, fields), .shorthand = "type"};

static bool init_sgd(Optimizer *optimizer, Error *err)
{
    const OptimizerSettings *settings = optimizer->settings;
    if (settings->nesterov && settings->momentum == 0)
        return settings_refuse(err, &settings->origin, "nesterov",
                               "it needs momentum; set optimizer.momentum, usually to 0.9");
    optimizer->sgd = (SgdParameters){(float)settings->weight_decay, (float)settings->momentum,
                                     settings->nesterov};
    if (optimizer->sgd.momentum > 0)
        optimizer->slot_names[optimizer->slots++] = "momentum_buffer";
    return true;
}

static bool init_adamw(Optimizer *optimizer, Error *err)
{
    const OptimizerSettings *settings = optimizer->settings;
    if (settings->betas.count != 2)
        return settings_refuse(err, &settings->origin, "betas",
                               "it takes two numbers, such as [0.9, 0.999]");
    optimizer->adamw = (AdamWParameters){settings->weight_decay, settings->betas.values[0],
                                         settings->betas.values[1], settings->eps};
    optimizer->slot_names[optimizer->slots++] = "exp_avg";
    optimizer->slot_names[optimizer->slots++] = "exp_avg_sq";
    return true;
}

bool optimizer_init(Optimizer *optimizer, const OptimizerSettings *settings, const Model *model,
                    StepSize step, double clip_norm, Error *err)
{
    *optimizer = (Optimizer){
        .settings = settings,
        .model = model,
        .verdict = {.nominal_targets = (double)step.targets},
        .clip = {fmax(clip_norm, 0)},
        .running = {(double)step.norm_groups},
    };
    while ((int64_t)1 << optimizer->verdict.shard_bits < step.shards)
        optimizer->verdict.shard_bits++;
    return settings->type == SGD ? init_sgd(optimizer, err) : init_adamw(optimizer, err);
}

void optimizer_fill_tables(uint8_t *decays, float *momentum, const Optimizer *optimizer)
{
    for (int w = 0; w < optimizer->model->weight_count; w++) {
        const Weight *weight = &optimizer->model->weights[w];
        int64_t count = shape_elements(weight->shape);
        if (weight->kind == WEIGHT_PARAMETER)
            memset(decays + weight->offset / CHUNK,
                   weight->decays || optimizer->settings->decay_all, divide_up(count, CHUNK));
        for (int64_t i = 0; weight->kind == WEIGHT_STATISTIC && i < count; i++)
            momentum[weight->offset + i] = weight->momentum;
    }
}

static Tensor vector(void *data, DataType type, Range range)
{
    if (!data)
        return (Tensor){0};
    return (Tensor){(char *)data + range.first * type_bytes(type), SHAPE(type, range.count)};
}

static Range elements_of(Range chunks)
{
    return (Range){chunks.first * CHUNK, chunks.count * CHUNK};
}

static Tensor state_tensor(const UpdateMemory *memory)
{
    return vector(memory->state, TYPE_U8, (Range){0, sizeof(StepState)});
}

static Tensor tally_tensor(const UpdateMemory *memory, int64_t measures)
{
    return vector(memory->tally, TYPE_U8, (Range){0, tally_bytes(measures)});
}

Call update_accumulate_call(const UpdateMemory *memory, const Model *model, Range chunks,
                            bool overwrite)
{
    static const AccumulateParameters parameters[] = {{false}, {true}};
    Range range = elements_of(chunks);
    return (Call){KERNEL_ACCUMULATE,
                  &parameters[overwrite],
                  {vector(memory->gradients, TYPE_F32, range), state_tensor(memory)},
                  {vector(memory->sum, TYPE_I64, range), tally_tensor(memory, model->measures)}};
}

Call update_tally_call(const UpdateMemory *memory, int64_t measures)
{
    return (Call){KERNEL_TALLY,
                  NULL,
                  {vector(memory->measures, TYPE_F32, (Range){0, measures})},
                  {tally_tensor(memory, measures)}};
}

static void add_call(Phase *phase, Call call)
{
    phase->calls[phase->count++] = call;
}

int optimizer_phases(Phase phases[MAX_PHASES], const Optimizer *optimizer,
                     const UpdateMemory *memory, Range chunks)
{
    const Model *model = optimizer->model;
    Range range = elements_of(chunks);
    Range measures = {0, model->measures};
    Tensor state = state_tensor(memory);
    Tensor tally = tally_tensor(memory, model->measures);
    Tensor gradients = vector(memory->gradients, TYPE_F32, range);
    memset(phases, 0, MAX_PHASES * sizeof *phases);

    add_call(&phases[0], (Call){KERNEL_VERDICT, &optimizer->verdict, {tally}, {state}});
    add_call(&phases[0], (Call){KERNEL_RESOLVE,
                                NULL,
                                {vector(memory->sum, TYPE_I64, range), state},
                                {gradients, vector(memory->squares, TYPE_F64, chunks)}});
    if (model->measures > METRIC_COUNT)
        add_call(&phases[0], (Call){KERNEL_RUNNING_STATISTICS,
                                    &optimizer->running,
                                    {tally, vector(memory->momentum, TYPE_F32, measures), state},
                                    {vector(memory->running, TYPE_F32, measures)}});

    /* Only the model's own chunks: how many pad the last range depends on the device count. */
    Tensor all_squares = vector(memory->squares, TYPE_F64, (Range){0, model->chunks});
    add_call(&phases[1], (Call){KERNEL_CLIP, &optimizer->clip, {all_squares}, {state}});
    bool is_sgd = optimizer->settings->type == SGD;
    Range slot = {0, range.count};
    add_call(&phases[1], (Call){is_sgd ? KERNEL_SGD : KERNEL_ADAMW,
                                is_sgd ? (const void *)&optimizer->sgd : &optimizer->adamw,
                                {gradients, vector(memory->decays, TYPE_U8, chunks), state},
                                {vector(memory->weights, TYPE_F32, range),
                                 vector(memory->slots[0], TYPE_F32, slot),
                                 vector(memory->slots[1], TYPE_F32, slot)}});
    return 2;
}
