#include "model/builder.h"

#include "base/os/extensions.h"
#include "base/random.h"
#include "kernels/update.h"
#include "model/lora.h"

#include <assert.h>

void builder_enter(Builder *builder, Scope scope)
{
    builder->scope = scope;
    builder->graph->scope =
        model_rename(builder->graph->arena, builder->request->model, scope).name;
}

void builder_begin_block(Builder *builder)
{
    builder->graph->segment = ++builder->blocks;
}

void builder_end_block(Builder *builder)
{
    builder->graph->segment = 0;
}

bool weight_matches(const Weight *weight, const char *glob)
{
    /* Not the mapped name too: "!(classifier.1.*)" would then match everything under one name or
     * the other. */
    return glob_matches(glob, weight->name);
}

static Weight named(const Builder *builder, const char *name, Weight weight)
{
    Arena *arena = builder->graph->arena;
    Scope declared = {key_path(arena, builder->scope.name, name),
                      key_path(arena, builder->scope.mapped_name, name)};
    Scope renamed = model_rename(arena, builder->request->model, declared);
    weight.name = renamed.name;
    weight.mapped_name = renamed.mapped_name;
    weight.declared_name = declared.mapped_name;
    return weight;
}

static const Weight *declare(Builder *builder, Weight weight)
{
    Model *model = builder->model;
    if (builder->is_first)
        ARENA_APPEND(builder->graph->arena, model->weights, model->weight_count, weight);
    const Weight *declared = &model->weights[builder->next_weight++];
    assert(strcmp(declared->name, weight.name) == 0);
    return declared;
}

static Value *declare_parameter(Builder *builder, Weight wanted, bool frozen)
{
    Model *model = builder->model;
    Shape shape = wanted.shape;
    wanted.kind = frozen ? WEIGHT_FROZEN : WEIGHT_PARAMETER;
    int64_t *chunks = frozen ? &model->frozen_chunks : &model->chunks;
    wanted.offset = *chunks * CHUNK;

    const Weight *weight = declare(builder, wanted);
    Value *value =
        graph_input(builder->graph, weight->name, shape, frozen ? REGION_FROZEN : REGION_WEIGHTS,
                    weight->offset * (int64_t)sizeof(float));
    if (value && builder->is_first) {
        model->parameters += shape_elements(shape);
        model->frozen_parameters += frozen ? shape_elements(shape) : 0;
        *chunks += divide_up(shape_elements(shape), CHUNK);
    }
    return value;
}

Value *builder_parameter(Builder *builder, const char *name, Shape shape, Initializer initializer,
                         bool decays)
{
    Weight wanted = named(builder, name,
                          (Weight){.shape = shape, .initializer = initializer, .decays = decays});
    Texts freeze = builder->request->model->freeze;
    bool frozen = lora_freezes_next(builder);
    for (int i = 0; i < freeze.count; i++)
        frozen = frozen || weight_matches(&wanted, freeze.values[i]);
    return declare_parameter(builder, wanted, frozen);
}

Value *builder_adapter_weight(Builder *builder, const char *name, Shape shape,
                              Initializer initializer)
{
    Weight wanted = {
        .shape = shape, .initializer = initializer, .decays = true, .is_adapter = true};
    return declare_parameter(builder, named(builder, name, wanted), false);
}

void builder_unused_weight(Builder *builder, const char *name, Shape shape)
{
    declare_parameter(builder, named(builder, name, (Weight){.shape = shape}), true);
}

void builder_mark_head(Builder *builder, int first)
{
    builder->model->head = (Range){first, builder->next_weight - first};
}

void builder_tie(Builder *builder, const char *tied_name)
{
    builder->model->weights[builder->next_weight - 1].tied_name = tied_name;
}

Value *builder_batch_input(Builder *builder, const char *name)
{
    const BatchField *field = batch_field(&builder->batch, name);
    return graph_input(builder->graph, name, field->shape, REGION_BATCH, field->offset);
}

static int64_t constant_offset(Model *model, Arena *arena, const char *name, const float *values,
                               int64_t count)
{
    for (int i = 0; i < model->named_constant_count; i++)
        if (strcmp(model->named_constants[i].name, name) == 0)
            return model->named_constants[i].offset;
    Constant constant = {name, round_up(model->constant_count, TENSOR_FLOATS)};
    ARENA_APPEND(arena, model->named_constants, model->named_constant_count, constant);
    float *grown = ARENA_NEW(arena, float, constant.offset + count);
    if (model->constants)
        memcpy(grown, model->constants, model->constant_count * sizeof *grown);
    if (values)
        memcpy(grown + constant.offset, values, count * sizeof *grown);
    model->constants = grown;
    model->constant_count = constant.offset + count;
    return constant.offset;
}

Value *builder_constant(Builder *builder, const char *name, const float *values, int64_t count)
{
    int64_t offset = constant_offset(builder->model, builder->graph->arena, name, values, count);
    return graph_input(builder->graph, name, SHAPE(TYPE_F32, count), REGION_CONSTANTS,
                       offset * (int64_t)sizeof(float));
}

Value *builder_normalized_input(Builder *builder, Error *err)
{
    const SampleFormat *format = &builder->request->format;
    Value *stored = builder_batch_input(builder, "inputs");
    Value *scale = builder_constant(builder, "scale", format->scale, shape_columns(format->shape));
    Value *shift = builder_constant(builder, "shift", format->shift, shape_columns(format->shape));
    Value *x = graph_normalize(builder->graph, stored, scale, shift);
    if (builder->graph->failed) {
        error_set(err, ERROR_INPUT, "a micro-batch's input: %s", builder->graph->error.message);
        return NULL;
    }
    return x;
}

/* Returns the running statistics, as moments. With a momentum of 0 they stay as they are. */
static Value *declare_statistics(Builder *builder, int64_t channels, double momentum)
{
    Model *model = builder->model;
    Weight mean = {.kind = WEIGHT_STATISTIC,
                   .shape = SHAPE(TYPE_F32, channels),
                   .offset = round_up(model->stat_count, TENSOR_FLOATS),
                   .momentum = (float)momentum};
    Weight variance = mean;
    variance.offset += channels;
    variance.initializer.centre = 1;
    Weight counter = {
        .kind = WEIGHT_COUNTER, .shape = {.type = TYPE_I64}, .momentum = mean.momentum};
    if (builder->is_first)
        model->stat_count = variance.offset + channels;

    int64_t offset = declare(builder, named(builder, "running_mean", mean))->offset;
    declare(builder, named(builder, "running_var", variance));
    declare(builder, named(builder, "num_batches_tracked", counter));
    return graph_input(builder->graph, "running", SHAPE(TYPE_F32, 1, 2, channels), REGION_RUNNING,
                       offset * (int64_t)sizeof(float));
}

void builder_summarize(Builder *builder, const char *kind, const Value *output)
{
    if (!builder->is_first || builder->graph->failed)
        return;
    Model *model = builder->model;
    const Graph *graph = builder->graph;
    Range nodes = {builder->summarized_nodes, graph->node_count - builder->summarized_nodes};
    int64_t samples = builder->request->micro_batch_size;
    Shape sample = shape_of_sample(output->shape);
    if (builder->has_token_rows)
        sample = SHAPE(sample.type, divide_up(output->shape.dims[0], samples), sample.dims[0]);
    LayerSummary row = {graph->scope, kind, sample,
                        model->parameters - builder->summarized_parameters,
                        .flops = graph_flops(graph, nodes) / (double)samples};
    ARENA_APPEND(graph->arena, model->layers, model->layer_count, row);
    builder->summarized_nodes = graph->node_count;
    builder->summarized_parameters = model->parameters;
}

/* PyTorch's default for the weights and biases of convolutions and linear layers. */
static Initializer fan_in_uniform(Shape weight, int64_t outputs)
{
    return (Initializer){.spread = sqrt((double)outputs / (double)shape_elements(weight))};
}

static Value *declare_weight(Builder *builder, Shape shape, int64_t outputs, LayerOptions options)
{
    Initializer initializer =
        options.initializer ? *options.initializer : fan_in_uniform(shape, outputs);
    return builder_parameter(builder, "weight", shape, initializer, true);
}

static Value *add_bias(Builder *builder, Value *y, Shape weight, int64_t outputs,
                       LayerOptions options)
{
    if (options.no_bias)
        return y;
    Initializer initializer =
        options.initializer ? (Initializer){0} : fan_in_uniform(weight, outputs);
    Value *bias = builder_parameter(builder, "bias", SHAPE(TYPE_F32, outputs), initializer, false);
    if (!options.fused_bias)
        return graph_bias(builder->graph, y, bias);
    *options.fused_bias = bias;
    return y;
}

Value *builder_conv(Builder *builder, Value *x, int64_t channels, ConvParameters conv,
                    LayerOptions options)
{
    if (!x)
        return NULL;
    Shape shape = SHAPE(TYPE_F32, channels, conv.window.size[0], conv.window.size[1],
                        shape_columns(x->shape) / conv.groups);
    Value *weight = declare_weight(builder, shape, channels, options);
    Value *y = graph_conv(builder->graph, x, weight, conv);
    return add_bias(builder, y, shape, channels, options);
}

Value *builder_linear(Builder *builder, Value *x, int64_t features, LayerOptions options)
{
    if (!x)
        return NULL;
    int64_t inputs = shape_columns(x->shape);
    Shape shape =
        options.transposed ? SHAPE(TYPE_F32, inputs, features) : SHAPE(TYPE_F32, features, inputs);
    Value *weight = declare_weight(builder, shape, features, options);
    /* The small term comes first, so that the large matmul adds it, and rounds the sum once. */
    Value *update = lora_adapt(builder, x, features, options.transposed);
    Value *y = graph_matmul_add(builder->graph, x, weight, update,
                                (MatmulParameters){.transpose_b = !options.transposed});
    return add_bias(builder, y, shape, features, options);
}

Affine builder_affine(Builder *builder, int64_t features)
{
    Shape shape = SHAPE(TYPE_F32, features);
    Value *weight = builder_parameter(builder, "weight", shape, (Initializer){.centre = 1}, false);
    return (Affine){weight, builder_parameter(builder, "bias", shape, (Initializer){0}, false)};
}

static Value *batch_moments(Builder *builder, Value *x, const Value *running)
{
    Graph *graph = builder->graph;
    int64_t groups = builder->request->micro_batch_size / builder->request->norm_group;
    if (shape_rows(x->shape) == groups) {
        error_set(&graph->error, ERROR_INPUT,
                  "BatchNorm would see one value per channel, which has no variance; raise "
                  "batch.micro and batch.norm_group to at least 2");
        graph->failed = true;
        return NULL;
    }
    builder->model->has_batch_statistics = true;
    const Node *measured = graph_moments(graph, x, groups);
    value_place(measured->out[1], "statistics", REGION_STATS, running->offset);
    return measured->out[0];
}

/* The usual 32 (Wu and He, 2018), or the most below that with two channels or more in each. A
 * vector has too few values to split. */
static int64_t groups_in_place_of_batch_norm(Shape x)
{
    enum { USUAL_GROUPS = 32 };
    int64_t channels = shape_columns(x);
    if (x.rank == 2 || channels == 1)
        return 1;
    int64_t groups = smaller(USUAL_GROUPS, channels / 2);
    while (channels % groups)
        groups--;
    return groups;
}

Value *builder_batch_norm(Builder *builder, Value *x, double epsilon, double momentum)
{
    if (!x)
        return NULL;
    Choice kind = builder->request->model->norm;
    if (kind == NORM_GROUP)
        return builder_group_norm(builder, x, groups_in_place_of_batch_norm(x->shape), epsilon);
    Affine affine = builder_affine(builder, shape_columns(x->shape));
    bool frozen = kind == NORM_FROZEN || (affine.weight && affine.weight->region == REGION_FROZEN);
    Value *moments = declare_statistics(builder, shape_columns(x->shape), frozen ? 0 : momentum);
    if (moments && builder->training && !frozen)
        moments = batch_moments(builder, x, moments);
    BatchNormParameters norm = {.epsilon = (float)epsilon, .fixed = frozen};
    return graph_batch_norm(builder->graph, x, moments, affine.weight, affine.bias, norm);
}

Value *builder_group_norm(Builder *builder, Value *x, int64_t groups, double epsilon)
{
    Affine affine = builder_affine(builder, shape_columns(x->shape));
    GroupNormParameters norm = {.epsilon = (float)epsilon, .groups = (int32_t)groups};
    return graph_group_norm(builder->graph, x, affine.weight, affine.bias, norm);
}

Value *builder_layer_norm(Builder *builder, Value *x, double epsilon)
{
    if (!x)
        return NULL;
    Affine affine = builder_affine(builder, shape_columns(x->shape));
    return graph_layer_norm(builder->graph, x, affine.weight, affine.bias, (float)epsilon);
}

DropoutParameters builder_next_dropout(Builder *builder, double rate)
{
    if (!builder->training)
        return (DropoutParameters){.scale = 1};
    uint32_t threshold = (uint32_t)lround(rate * 65536);
    return (DropoutParameters){
        .seed = builder->request->seed,
        .stream = random_stream(PURPOSE_DROPOUT, builder->next_dropout++),
        .threshold = threshold,
        .scale = threshold ? (float)(1 / (1 - rate)) : 1,
    };
}

Value *builder_dropout(Builder *builder, Value *x, double rate)
{
    DropoutParameters dropout = builder_next_dropout(builder, rate);
    return dropout.threshold ? graph_dropout(builder->graph, x, builder->rng, dropout) : x;
}

Value *builder_drop_path(Builder *builder, Value *x, int64_t index, int64_t count)
{
    double last_rate = builder->request->model->drop_path;
    if (!index || last_rate == 0)
        return x;
    double rate = last_rate * (double)index / (double)(count - 1);
    DropoutParameters dropout = builder_next_dropout(builder, rate);
    return dropout.threshold ? graph_drop_path(builder->graph, x, builder->rng, dropout) : x;
}
