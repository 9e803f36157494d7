/* Walks a list of layers, with the blocks that nest. */
#include "model/families/layers.h"

#include "model/io/pretrained.h"
#include "model/operators/operators.h"

/* Counting every pass through a `repeat`, and the blocks themselves. */
enum { MAX_LAYERS = 10000 };

typedef struct Residual {
    Origin origin;
    Variants layers;
    Variants shortcut;
} Residual;

typedef struct Repeat {
    Origin origin;
    int64_t times;
    Variants layers;
} Repeat;

static const Field residual_fields[] = {
    {FIELD(Residual, layers), .required = true, .variants = layer_kinds, .help = "The branch."},
    {FIELD(Residual, shortcut), .variants = layer_kinds,
     .help = "Layers that bring the input to the branch's shape; by default, none."},
};

static const Field repeat_fields[] = {
    {FIELD(Repeat, times), .required = true, .min = {CLOSED, 0}, .max = {CLOSED, MAX_LAYERS},
     .help = "How many copies."},
    {FIELD(Repeat, layers), .required = true, .variants = layer_kinds, .help = "What to copy."},
};

static const Section residual_block = {
    "residual", "layers(x) + shortcut(x). Weights are named as in 3.layers.0.weight.",
    SECTION(Residual, residual_fields), .shorthand = "layers"};

static const Section repeat_block = {
    "repeat", "Copies of some layers, each with its own weights, numbered as if written out.",
    SECTION(Repeat, repeat_fields)};

// clang-format off
#define SECTION_OF(name) &name##_layer.section,
const Section *const layer_kinds[] = {
    LAYERS(SECTION_OF)
    &residual_block,
    &repeat_block,
    NULL,
};
// clang-format on

/* One Sequential in the making. */
typedef struct Sequence {
    Builder *builder;
    const char *prefix;
    int length;
    Value *x;
} Sequence;

static bool extend(Sequence *sequence, Variants layers, Error *err);

/* Saturates just past the limit. */
static int64_t count_layers(Variants layers)
{
    int64_t count = 0;
    for (int i = 0; i < layers.count && count <= MAX_LAYERS; i++) {
        const Residual *residual = layers.values[i].settings;
        const Repeat *repeat = layers.values[i].settings;
        if (layers.values[i].section == &repeat_block)
            count += repeat->times * (1 + count_layers(repeat->layers));
        else if (layers.values[i].section == &residual_block)
            count += 1 + count_layers(residual->layers) + count_layers(residual->shortcut);
        else
            count++;
    }
    return smaller(count, MAX_LAYERS + 1);
}

static bool build_residual(Value **y, Builder *builder, Value *x, const Residual *residual,
                           Error *err)
{
    Graph *graph = builder->graph;
    const char *name = graph->scope;
    Sequence branch = {builder, arena_format(graph->arena, "%s.layers.", name), 0, x};
    Sequence shortcut = {builder, arena_format(graph->arena, "%s.shortcut.", name), 0, x};
    if (!extend(&branch, residual->layers, err) || !extend(&shortcut, residual->shortcut, err))
        return false;
    if (!shape_equal(branch.x->shape, shortcut.x->shape))
        return settings_refuse(err, &residual->origin, NULL,
                               "the branch gives %s and the shortcut %s; give `shortcut` layers "
                               "that make them equal, such as a 1x1 conv",
                               shape_text(shape_of_sample(branch.x->shape)).text,
                               shape_text(shape_of_sample(shortcut.x->shape)).text);
    builder_enter(builder, (Scope){name, name});
    *y = graph_sum(graph, branch.x, shortcut.x);
    return true;
}

static bool build_plain(Value **y, Builder *builder, Value *x, Variant layer, Error *err)
{
    const LayerKind *kind = (const LayerKind *)layer.section;
    if (kind->needs_image && x->shape.rank != 4)
        return settings_refuse(err, layer.settings, NULL,
                               "it needs an image, but its input is a vector of %s; put it before "
                               "flatten",
                               shape_text(shape_of_sample(x->shape)).text);
    if (kind->build)
        return kind->build(y, builder, x, layer.settings, err);
    *y = graph_activation(builder->graph, x, kind->activation);
    return true;
}

static bool append(Sequence *sequence, Variant layer, Error *err)
{
    Builder *builder = sequence->builder;
    Graph *graph = builder->graph;
    const char *name = arena_format(graph->arena, "%s%d", sequence->prefix, sequence->length++);
    builder_enter(builder, (Scope){name, name});
    bool built = layer.section == &residual_block
                     ? build_residual(&sequence->x, builder, sequence->x, layer.settings, err)
                     : build_plain(&sequence->x, builder, sequence->x, layer, err);
    if (!built)
        return false;
    if (graph->failed)
        return settings_refuse(err, layer.settings, NULL, "%s", graph->error.message);
    builder_summarize(builder, layer.section->name, sequence->x);
    return true;
}

static bool extend(Sequence *sequence, Variants layers, Error *err)
{
    for (int i = 0; i < layers.count; i++) {
        if (layers.values[i].section != &repeat_block) {
            if (!append(sequence, layers.values[i], err))
                return false;
            continue;
        }
        const Repeat *repeat = layers.values[i].settings;
        for (int64_t copy = 0; copy < repeat->times; copy++)
            if (!extend(sequence, repeat->layers, err))
                return false;
    }
    return true;
}

typedef struct LayerList {
    Variants layers;
} LayerList;

static const Field fields[] = {
    {FIELD(LayerList, layers), .required = true, .variants = layer_kinds,
     .help = "The layers in order. Each infers its input's size, and the last gives one score for "
             "each class."},
};

static bool build(ModelOutput *output, Builder *builder, const void *settings, Error *err)
{
    Value *x = builder_normalized_input(builder, err);
    if (!x)
        return false;
    const LayerList *list = settings;
    const Origin *origin = &builder->request->model->origin;
    if (count_layers(list->layers) > MAX_LAYERS)
        return settings_refuse(err, origin, "layers",
                               "written out, this is past the limit of %d layers", MAX_LAYERS);
    Sequence sequence = {builder, "", 0, x};
    if (!extend(&sequence, list->layers, err))
        return false;
    if (sequence.x->shape.rank != 2)
        return settings_refuse(err, origin, "layers",
                               "the last layer gives an image (%s), not a score for each class; "
                               "end with flatten and linear",
                               shape_text(shape_of_sample(sequence.x->shape)).text);
    if (!builder->model->parameters)
        return settings_refuse(err, origin, "layers",
                               "no layer has weights to train; add a linear or a conv");
    output->values = sequence.x;
    return true;
}

/* Channels in multiples of 8, which take the kernels' vectorized accesses. */
static const char example[] =
    "data: {format: synthetic, size: 12, classes: 7, samples: 56, valid: 15%, augment: [mixup],\n"
    "  normalize: {mean: 0.5, std: 0.25}}\n"
    "model: {layers: [\n"
    "  conv: {channels: 16, kernel: 3, padding: 1, bias: false}, batch_norm, relu, max_pool: 2,\n"
    "  residual: [conv: {channels: 16, kernel: 3, padding: 1, groups: 16}, group_norm: 4, silu],\n"
    "  relu, conv: {channels: 8, kernel: 3, padding: 1, groups: 2}, relu6,\n"
    "  max_pool: {kernel: 3, stride: 1}, gelu, avg_pool: 2, layer_norm, flatten, dropout: 0.25,\n"
    "  linear: 7]}\n"
    "loss: {label_smoothing: 0.1, class_weights: [1, 2, 1, 1, 3, 1, 1]}\n"
    "batch: {global: 16, micro: 8, norm_group: 4}\n"
    "optimizer: {type: adamw, weight_decay: 0.1}\n";

const Family layers_family = {
    FAMILY_FIELDS(fields), .input = INPUT_ARRAYS,     .default_task = "classification",
    .build = build,        .structure_key = "layers", .read_pretrained = pretrained_read,
    .example = example,    .has_batch_norm = true,
};
