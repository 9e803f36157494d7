#include "model/model.h"

#include "model/layers.h"
#include "model/operators.h"
#include "model/passes.h"

#include <string.h>

static const char *const model_types[] = {"layers", NULL};
static const char *const loss_types[] = {"cross_entropy", NULL};

static const Field model_fields[] = {
    {FIELD(ModelSettings, type), .fallback = "layers", .choices = model_types,
     .help = "The family of model."},
    {FIELD(ModelSettings, layers), .required = true, .variants = layer_kinds, .only = "layers",
     .help = "The layers in order. Each infers its input's size, and the last gives one score for "
             "each class."},
    {FIELD(ModelSettings, weights), .incidental = true,
     .help = "A safetensors file to start from, in PyTorch's names and layouts. Without one, "
             "weights start as PyTorch's would, from the seed."},
};

static const Field loss_fields[] = {
    {FIELD(LossSettings, type), .fallback = "cross_entropy", .choices = loss_types,
     .help = "The loss, which is averaged over a global batch's targets."},
    {FIELD(LossSettings, label_smoothing), .fallback = "0", .min = {CLOSED, 0}, .max = {CLOSED, 1},
     .help = "The part of each target that is spread over all classes, in evaluation too."},
};

const Section model_section = {"model", "What is trained.", SECTION(ModelSettings, model_fields)};
const Section loss_section = {"loss", "What is minimised.", SECTION(LossSettings, loss_fields),
                              .shorthand = "type"};

static Value *batch_input(const Builder *builder, const char *name, BatchPart part)
{
    const BatchLayout *batch = &builder->model->batch;
    return graph_input(builder->graph, name, batch->shape[part], REGION_BATCH, batch->offset[part]);
}

/* The constants are the input's scale and then its shift. */
static void store_constants(Model *model, Arena *arena, SampleFormat format)
{
    int64_t channels = shape_columns(format.shape);
    model->constant_count = 2 * round_up(channels, TENSOR_ALIGNMENT / sizeof(float));
    model->constants = ARENA_NEW(arena, float, model->constant_count);
    memcpy(model->constants, format.scale, channels * sizeof(float));
    memcpy(model->constants + model->constant_count / 2, format.shift, channels * sizeof(float));
}

static Value *normalized_input(const Builder *builder)
{
    Graph *graph = builder->graph;
    Shape shape = SHAPE(TYPE_F32, shape_columns(builder->request->format.shape));
    int64_t second = builder->model->constant_count / 2 * (int64_t)sizeof(float);
    Value *stored = batch_input(builder, "inputs", BATCH_INPUTS);
    Value *scale = graph_input(graph, "scale", shape, REGION_CONSTANTS, 0);
    Value *shift = graph_input(graph, "shift", shape, REGION_CONSTANTS, second);
    return graph_normalize(graph, stored, scale, shift);
}

static bool build_forward(Builder *builder, Error *err)
{
    const ModelRequest *request = builder->request;
    Graph *graph = builder->graph;
    builder->place = batch_input(builder, "place", BATCH_PLACE);
    Value *labels = batch_input(builder, "labels", BATCH_TARGETS);
    Value *x = normalized_input(builder);
    if (graph->failed)
        return refuse(err, "a shard's input: %s", graph->error.message);

    Value *logits = NULL;
    if (!layers_build(&logits, builder, x, err))
        return false;
    builder->model->outputs = shape_columns(logits->shape);

    graph->scope = "loss";
    LossParameters loss = {(float)request->loss->label_smoothing,
                                   (float)(1 / (double)request->global_batch)};
    graph->loss = graph_cross_entropy(graph, logits, labels, loss);
    value_place(graph->loss->out[0], "metrics", REGION_MEASURES, 0);
    return true;
}

static void show(const Builder *builder, const char *stage)
{
    if (builder->training && builder->request->show_stage)
        builder->request->show_stage(stage, builder->graph);
}

static bool compile_graph(Builder builder, Error *err)
{
    if (!build_forward(&builder, err))
        return false;
    show(&builder, "forward");
    pass_fuse(builder.graph);
    show(&builder, "fused");
    if (builder.training)
        pass_differentiate(builder.graph);
    pass_prune(builder.graph);
    show(&builder, "backward");
    pass_plan_memory(builder.graph);
    show(&builder, "memory");
    return true;
}

bool model_compile(Model *model, Arena *arena, const ModelRequest *request, Error *err)
{
    *model = (Model){
        .batch = batch_layout(request->format.shape, request->micro_batch),
        .training = graph_new(arena),
        .evaluation = graph_new(arena),
        .measures = METRIC_COUNT,
    };
    store_constants(model, arena, request->format);
    return compile_graph((Builder){request, model, model->training, .training = true}, err) &&
           compile_graph((Builder){request, model, model->evaluation, .training = false}, err);
}
