#include "model/model.h"

#include "model/families.h"
#include "model/layers.h"
#include "model/loss.h"
#include "model/operators.h"
#include "model/passes.h"

const char *const model_types[] = {"layers", "resnet", "mobilenet_v2", "mnasnet", NULL};
const char *const resnet_depths[] = {[DEPTH_18] = "18", [DEPTH_34] = "34", [DEPTH_50] = "50", NULL};
static const char *const stems[] = {[STEM_IMAGENET] = "imagenet", [STEM_SMALL] = "small", NULL};

static Value *(*const families[])(Builder *builder, Value *x) = {
    [MODEL_RESNET] = resnet_build,
    [MODEL_MOBILENET_V2] = mobilenet_v2_build,
    [MODEL_MNASNET] = mnasnet_build,
};

static const Field fields[] = {
    {FIELD(ModelSettings, type), .fallback = "layers", .choices = model_types,
     .help =
         "A list of layers, or a family with torchvision's structure, names and starting values."},
    {FIELD(ModelSettings, layers), .required = true, .variants = layer_kinds, .only = "layers",
     .help = "The layers in order. Each infers its input's size, and the last gives one score for "
             "each class."},
    {FIELD(ModelSettings, depth), .fallback = "18", .choices = resnet_depths, .only = "resnet",
     .help = "The number of layers."},
    {FIELD(ModelSettings, stem), .fallback = "imagenet", .choices = stems, .only = "resnet",
     .help = "imagenet is a 7x7 convolution and a max-pool, each with stride 2. small, for images "
             "such as CIFAR's, is a 3x3 convolution with stride 1."},
    {FIELD(ModelSettings, width), .fallback = "1", .min = {OPEN, 0}, .max = {CLOSED, 16},
     .only = "mobilenet_v2 mnasnet", .help = "What the numbers of channels are multiplied by."},
    {FIELD(ModelSettings, dropout), .fallback = "0.2", .min = {CLOSED, 0}, .max = {OPEN, 1},
     .only = "mobilenet_v2 mnasnet", .help = "The rate of dropout before the head."},
    {FIELD(ModelSettings, classes), .min = {CLOSED, 1}, .max = {CLOSED, INT32_MAX},
     .only = "resnet mobilenet_v2 mnasnet",
     .help = "The head's outputs; by default, as many as the data has classes."},
    {FIELD(ModelSettings, weights), .known_as = "pretrained checkpoint", .incidental = true,
     .help = "A safetensors file to start from, or a folder with a model.safetensors, in the names "
             "of PyTorch, torchvision or timm. If its head has another number of classes, a new "
             "one is made. Without it, all weights start from the seed."},
    {FIELD(ModelSettings, freeze),
     .help = "Globs of the weights that are not trained, such as \"layer1.*\", or \"!(fc.*)\" for "
             "all but the head. A BatchNorm whose weight is frozen keeps and uses its statistics."},
};

const Section model_section = {"model", "What is trained.", SECTION(ModelSettings, fields)};

static Value *normalized_input(Builder *builder)
{
    const SampleFormat *format = &builder->request->format;
    Value *stored = builder_batch_input(builder, "inputs", BATCH_INPUTS);
    Value *scale = builder_constant(builder, "scale", format->scale, shape_columns(format->shape));
    Value *shift = builder_constant(builder, "shift", format->shift, shape_columns(format->shape));
    return graph_normalize(builder->graph, stored, scale, shift);
}

static bool build_family(Value **logits, Builder *builder, Value *x, Error *err)
{
    const ModelSettings *settings = builder->request->model;
    if (x->shape.rank != 4)
        return settings_refuse(err, &settings->origin, "type",
                               "%s takes images, but the samples are vectors; use a list of layers",
                               model_types[settings->type]);
    *logits = families[settings->type](builder, x);
    return *logits || settings_refuse(err, &settings->origin, "type", "%s: %s",
                                      builder->graph->scope, builder->graph->error.message);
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

static bool build_forward(Builder *builder, Error *err)
{
    const ModelRequest *request = builder->request;
    Graph *graph = builder->graph;
    builder->place = builder_batch_input(builder, "place", BATCH_PLACE);
    Value *x = normalized_input(builder);
    if (graph->failed)
        return refuse(err, "a shard's input: %s", graph->error.message);

    Value *logits = NULL;
    if (!(request->model->type == MODEL_LAYERS ? layers_build : build_family)(&logits, builder, x,
                                                                              err) ||
        !check_freeze(builder->model, request->model, err))
        return false;
    builder->model->signature.outputs = shape_columns(logits->shape);
    graph->scope = "loss";
    if (!request->predicting)
        return loss_build(builder, logits, err);
    value_place(graph_cast(graph, logits, TYPE_F32), "outputs", REGION_MEASURES, 0);
    builder->model->scores = shape_elements(logits->shape);
    return true;
}

static void show(const Builder *builder, const char *stage)
{
    if (builder->training && builder->request->show_stage)
        builder->request->show_stage(stage, builder->graph);
}

static bool compile_graph(Graph **compiled, Model *model, Arena *arena, const ModelRequest *request,
                          bool training, Error *err)
{
    Graph *graph = *compiled = graph_new(arena);
    Builder builder = {request, model, graph, training, .records = !model->weight_count};
    if (!build_forward(&builder, err))
        return false;
    show(&builder, "forward");
    graph->tf32 = request->precision == PRECISION_TF32;
    if (request->precision == PRECISION_BF16) {
        pass_narrow(graph, TYPE_BF16);
        show(&builder, "bf16");
    }
    pass_fuse(graph);
    show(&builder, "fused");
    if (training)
        pass_differentiate(graph);
    pass_prune(graph);
    show(&builder, "backward");
    pass_plan_memory(graph);
    show(&builder, "memory");
    return true;
}

bool model_compile(Model *model, Arena *arena, const ModelRequest *request, Error *err)
{
    *model = (Model){
        .batch = batch_layout(&request->format, request->micro_batch),
        .signature = request->signature,
        .measures = METRIC_COUNT,
        .scores = METRIC_COUNT,
    };
    return (request->predicting ||
            compile_graph(&model->training, model, arena, request, true, err)) &&
           compile_graph(&model->evaluation, model, arena, request, false, err);
}
