#include "model/lora.h"

#include "base/os/extensions.h"
#include "model/families/family.h"

#include <math.h>
#include <string.h>

enum { DEFAULT_RANK = 8, MAX_LORA_RANK = 1024 };

static const Field fields[] = {
    {FIELD(LoraSettings, rank), .known_as = "r lora_r lora_rank", .min = {CLOSED, 1},
     .max = {CLOSED, MAX_LORA_RANK}, .help = "The rank of each layer's update; by default, 8."},
    {FIELD(LoraSettings, alpha), .known_as = "lora_alpha", .min = {CLOSED, 1e-6},
     .max = {CLOSED, 1e6},
     .help = "The update is multiplied by alpha / rank. By default it is twice the rank."},
    {FIELD(LoraSettings, dropout), .known_as = "lora_dropout", .min = {CLOSED, 0}, .max = {OPEN, 1},
     .help = "The rate of dropout on each adapter's input; by default, 0."},
    {FIELD(LoraSettings, targets), .known_as = "target_modules",
     .help = "The linear layers to adapt, by the ends of their names, such as [q_proj, v_proj]. "
             "Globs work too. By default, all but the head."},
};

const Section lora_section = {
    "lora",
    "Low-rank adaptation: model.weights are frozen, and a small update of each linear layer is "
    "trained, with a classifier's head. `lora: {}` takes the defaults. The run's folder then has "
    "only what was trained, and needs model.weights to stay as they are.",
    SECTION(LoraSettings, fields), .shorthand = "rank"};

bool lora_resolve(ModelSettings *settings, Error *err)
{
    LoraSettings *lora = &settings->lora;
    if (!lora->origin.stated)
        return true;
    if (!lora->rank)
        lora->rank = DEFAULT_RANK;
    if (lora->alpha == 0)
        lora->alpha = 2 * (double)lora->rank;
    if (settings->freeze.count)
        return settings_refuse(err, &settings->origin, "freeze",
                               "model.lora already freezes all but its adapters and a classifier's "
                               "head; remove this key, and choose layers in model.lora.targets");
    return model_check_globs(lora->targets, &lora->origin, "targets", err);
}

/* `index` counts the adapters' weights so far, and Lora.head does not. */
static bool is_in_head(const Builder *builder, int index)
{
    Range head = builder->model->lora.head;
    int64_t within = index - ADAPTER_WEIGHTS * builder->next_adapter - head.first;
    return within >= 0 && within < head.count;
}

bool lora_freezes_next(const Builder *builder)
{
    const Model *model = builder->model;
    return model->has_lora &&
           !(model->lora.trains_head && is_in_head(builder, builder->next_weight));
}

/* As in peft, a target is a module's whole name, or what follows any of its dots. */
static bool target_matches(const char *target, const char *module)
{
    while (!glob_matches(target, module)) {
        const char *dot = strchr(module, '.');
        if (!dot)
            return false;
        module = dot + 1;
    }
    return true;
}

static bool names_adapter(const char *target, const Adapter *adapter)
{
    return target_matches(target, adapter->module) ||
           target_matches(target, adapter->loaded_module);
}

static bool is_target(Texts targets, const Adapter *adapter)
{
    for (int i = 0; i < targets.count; i++)
        if (names_adapter(targets.values[i], adapter))
            return true;
    return !targets.count;
}

/* Without token indices, dropout's RNG takes each row for a sample. */
static Value *drop_inputs(Builder *builder, Value *x, double rate)
{
    int64_t samples = builder->request->micro_batch_size;
    if (rate == 0 || !builder->training || builder->rng.token_indices ||
        x->shape.dims[0] == samples)
        return builder_dropout(builder, x, rate);
    Shape by_sample = SHAPE(x->shape.type, samples, shape_elements(x->shape) / samples);
    Value *dropped = builder_dropout(builder, graph_reshape(builder->graph, x, by_sample), rate);
    return graph_reshape(builder->graph, dropped, x->shape);
}

Value *lora_adapt(Builder *builder, Value *x, int64_t features, bool is_transposed)
{
    Model *model = builder->model;
    Graph *graph = builder->graph;
    const LoraSettings *lora = &builder->request->model->lora;
    int weight = builder->next_weight - 1;
    if (!model->has_lora || is_in_head(builder, weight))
        return NULL;
    const char *loaded = model_loaded_name(graph->arena, builder->request->model, graph->scope);
    Adapter adapter = {graph->scope, loaded, weight, is_transposed};
    Texts *candidates = &model->lora.candidates;
    if (builder->is_first)
        ARENA_APPEND(graph->arena, candidates->values, candidates->count, adapter.module);
    if (!is_target(lora->targets, &adapter))
        return NULL;
    if (builder->is_first)
        ARENA_APPEND(graph->arena, model->lora.adapters, model->lora.count, adapter);
    builder->next_adapter++;

    int64_t inputs = shape_columns(x->shape);
    Initializer uniform = {.spread = sqrt(1 / (double)inputs)};
    Value *a = builder_adapter_weight(builder, "lora_A.weight", SHAPE(TYPE_F32, lora->rank, inputs),
                                      uniform);
    Value *b = builder_adapter_weight(builder, "lora_B.weight",
                                      SHAPE(TYPE_F32, features, lora->rank), (Initializer){0});
    /* An export merges the adapters into the weights. */
    if (builder->request->forward_only)
        return NULL;
    x = drop_inputs(builder, x, lora->dropout);
    Value *h =
        graph_matmul(graph, x, a, (MatmulParameters){.transpose_b = true}); /* [rows, rank] */
    return graph_matmul(graph, h, b,
                        (MatmulParameters){.transpose_b = true, .alpha = model->lora.scale});
}

static bool is_adapted(const Lora *lora, const char *target)
{
    for (int i = 0; i < lora->count; i++)
        if (names_adapter(target, &lora->adapters[i]))
            return true;
    return false;
}

/* The last parts of the linear layers' names, each once. */
static const char *known_targets(Arena *arena, const Lora *lora)
{
    enum { MOST_LISTED = 12 };
    const char *names[MOST_LISTED + 1] = {0};
    int count = 0;
    for (int i = 0; i < lora->candidates.count && count < MOST_LISTED; i++) {
        const char *module = lora->candidates.values[i];
        const char *dot = strrchr(module, '.');
        const char *name = dot ? dot + 1 : module;
        if (words_find(names, name) < 0)
            names[count++] = name;
    }
    return words_joined(arena, names);
}

bool lora_check(const Model *model, const LoraSettings *settings, Error *err)
{
    const Lora *lora = &model->lora;
    if (!lora->candidates.count)
        return settings_refuse(err, &settings->origin, NULL,
                               "this model has no linear layer to adapt beside its head; to train "
                               "only some of its weights, use model.freeze");
    ScratchArena arena = {0};
    for (int i = 0; i < settings->targets.count; i++)
        if (!is_adapted(lora, settings->targets.values[i]))
            return settings_refuse(err, &settings->origin, "targets",
                                   "%s names no linear layer outside the head; use %s",
                                   word_quoted(settings->targets.values[i]).text,
                                   known_targets(&arena, lora));
    return true;
}
