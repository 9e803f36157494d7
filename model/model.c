#include "model/model.h"

#include "base/columns.h"
#include "model/builder.h"
#include "model/graph/low_precision_copy.h"
#include "model/graph/passes.h"
#include "model/io/image_config.h"
#include "model/lora.h"

#include <inttypes.h>
#include <string.h>

/* fnmatch tries every way to share a name among the groups, and among a group's repeats. */
static bool check_glob(const char *glob, Error *err)
{
    enum { MAX_GLOB_BYTES = 1024, MAX_GLOB_GROUPS = 4 };
    if (strlen(glob) > MAX_GLOB_BYTES)
        return refuse(err, "is longer than the limit of %d bytes; make it several", MAX_GLOB_BYTES);
    int groups = 0;
    for (const char *at = glob; (at = strchr(at, '(')); at++) {
        if (++groups > MAX_GLOB_GROUPS)
            return refuse(err, "has more groups than the limit of %d; make it several",
                          MAX_GLOB_GROUPS);
        if (at > glob && strchr("*+", at[-1]) && strcspn(at + 1, "*|(") < strcspn(at + 1, ")"))
            return refuse(err, "repeats a group that holds *, | or a group, which could take for "
                               "ever to match; repeat a set, as in +([0-9])");
    }
    return true;
}

bool model_check_globs(Texts globs, const Origin *origin, const char *key, Error *err)
{
    for (int i = 0; i < globs.count; i++)
        if (!check_glob(globs.values[i], err))
            return settings_refuse(err, origin, key, "%s %s", word_quoted(globs.values[i]).text,
                                   err->message);
    return true;
}

static bool check_freeze(const Model *model, const ModelSettings *settings, Error *err)
{
    for (int i = 0; i < settings->freeze.count; i++) {
        const char *glob = settings->freeze.values[i];
        bool matched = false;
        for (int w = 0; w < model->weight_count; w++)
            matched = matched || (model->weights[w].kind == WEIGHT_FROZEN &&
                                  weight_matches(&model->weights[w], glob));
        if (!matched)
            return settings_refuse(
                err, &settings->origin, "freeze",
                "%s names no weight; names are like %s, and a whole module needs "
                "\".*\" after it; `lockstep plan` lists the modules",
                word_quoted(glob).text, model->weights[0].name);
    }
    return model->chunks ||
           settings_refuse(err, &settings->origin, "freeze", "it leaves no weight to train");
}

bool builder_build_forward(Builder *builder, Error *err)
{
    const ModelRequest *request = builder->request;
    const Origin *origin = &request->model->origin;
    Graph *graph = builder->graph;
    builder->rng.place = builder_batch_input(builder, "place");
    ModelOutput output = {0};
    if (!model_family(request->model)->build(&output, builder, request->model->own, err))
        return false;
    if (graph->failed)
        return settings_refuse(err, origin, "type", "%s: %s", graph->scope, graph->error.message);

    int64_t outputs = output.embedding ? shape_rows(output.embedding->shape)
                                       : shape_columns(output.values->shape);
    if (!output.embedding && outputs > MAX_COLUMNS)
        return settings_refuse(err, origin, NULL,
                               "its %" PRId64 " outputs are past the limit of %d; give it one for "
                               "each class",
                               outputs, MAX_COLUMNS);
    builder->model->meta.outputs = outputs;
    /* A tied head's matmul is the task's to build, so it stays in the scope of the head. */
    if (!output.embedding)
        graph->scope = "loss";
    if (!request->build_loss(builder, &output, err))
        return false;
    return !graph->failed || settings_refuse(err, origin, "type", "%s", graph->error.message);
}

static void show(const Builder *builder, const char *stage)
{
    if (builder->training && builder->is_first && builder->request->show_stage)
        builder->request->show_stage(stage, builder->graph);
}

static bool compile_graph(Graph **compiled, Model *model, Arena *arena, const ModelRequest *request,
                          Capacity capacity, bool training, Error *err)
{
    Graph *graph = *compiled = graph_new(arena);
    graph->saves_traffic = request->saves_traffic;
    graph->has_lora = model->has_lora;
    Builder builder = {request,
                       model,
                       graph,
                       training,
                       .is_first = !model->weight_count,
                       batch_layout_at(&request->format, request->micro_batch_size, capacity),
                       capacity};
    if (!builder_build_forward(&builder, err))
        return false;
    if (model->has_lora && !lora_check(model, &request->model->lora, err))
        return false;
    if (!check_freeze(model, request->model, err))
        return false;
    show(&builder, "forward");
    if (request->forward_only) {
        model->fp32_frozen_chunks = model->frozen_chunks;
        return true;
    }
    graph->tf32 = request->precision == PRECISION_TF32;
    if (training && model->scales_loss)
        pass_scale_loss(graph);
    if (type_is_low_precision(model->activation_type)) {
        pass_autocast(graph, model->activation_type);
        show(&builder, type_name(model->activation_type));
    }
    if (builder.is_first)
        low_precision_copy_lay_out(model, graph);
    pass_fuse(graph);
    if (request->fuses_norms)
        pass_fuse_norms(graph, training);
    show(&builder, "fused");
    bool recomputes = training && request->model->recompute;
    if (recomputes && !builder.blocks)
        pass_cut_segments(graph);
    if (training)
        pass_differentiate(graph);
    if (recomputes)
        pass_recompute(graph);
    else if (training && request->fuses_norms)
        pass_repeat_cheap(graph);
    pass_prune(graph);
    low_precision_copy_replace_casts(graph, model);
    if (builder.is_first)
        model->low_precision_gradients_end = low_precision_gradients_end(graph, model);
    show(&builder, "backward");
    pass_plan_memory(graph);
    show(&builder, "memory");
    return true;
}

/* Compiles the largest length bucket first, since the plan describes the first graph. */
static bool compile_length_buckets(Graph ***graphs, Model *model, Arena *arena,
                                   const ModelRequest *request, bool training, Error *err)
{
    const LengthBuckets *buckets = &model->length_buckets;
    *graphs = ARENA_NEW(arena, Graph *, buckets->count);
    for (int bucket = buckets->count - 1; bucket >= 0; bucket--)
        if (!compile_graph(&(*graphs)[bucket], model, arena, request, buckets->capacities[bucket],
                           training, err))
            return false;
    return true;
}

/* A family marks its head only after declaring it, so the model is first built without LoRA. */
static bool prepare_lora(Model *model, Arena *arena, const ModelRequest *request, Error *err)
{
    const ModelSettings *settings = request->model;
    if (!settings->lora.rank)
        return true;
    Model plain = *model;
    ModelRequest forward = *request;
    forward.forward_only = true;
    Graph *graph;
    if (!compile_graph(&graph, &plain, arena, &forward, model->length_buckets.capacities[0], false,
                       err))
        return false;
    model->has_lora = true;
    model->lora = (Lora){
        .scale = (float)(settings->lora.alpha / (double)settings->lora.rank),
        .head = {plain.head.first - plain.pooler.count, plain.pooler.count + plain.head.count},
        .trains_head = settings->classes || model_family(settings)->input != INPUT_TOKENS,
    };
    return true;
}

bool model_compile(Model *model, Arena *arena, const ModelRequest *request, Error *err)
{
    *model = (Model){
        .batch = batch_layout(&request->format, request->micro_batch_size),
        .format = request->format,
        .meta = request->meta,
        .activation_type = precision_type(request->precision),
        .scales_loss = request->precision == PRECISION_FP16,
        .length_buckets = batch_length_buckets(&request->format, request->micro_batch_size),
        .stat_count = METRIC_COUNT,
        .eval_outputs = METRIC_COUNT,
        .request = arena_copy(arena, request, sizeof *request),
    };
    model->meta.model = image_settings_text(arena, request->model);
    return model_check_globs(request->model->freeze, &request->model->origin, "freeze", err) &&
           prepare_lora(model, arena, request, err) &&
           (request->predicting ||
            compile_length_buckets(&model->training, model, arena, request, true, err)) &&
           compile_length_buckets(&model->evaluation, model, arena, request, false, err);
}

int64_t model_arena_bytes(const Model *model, bool training)
{
    int64_t bytes = 0;
    for (int bucket = 0; bucket < model->length_buckets.count; bucket++)
        bytes = larger(bytes, larger(model->evaluation[bucket]->arena_bytes,
                                     training ? model->training[bucket]->arena_bytes : 0));
    return bytes;
}
