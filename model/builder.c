#include "model/builder.h"

#include "base/random.h"
#include "kernels/update.h"
#include "model/operators.h"

#include <assert.h>

static const Weight *declare(Builder *builder, const char *name, Weight weight)
{
    Model *model = builder->model;
    Arena *arena = builder->graph->arena;
    weight.name = arena_format(arena, "%s.%s", builder->graph->scope, name);
    if (builder->training)
        ARENA_APPEND(arena, model->weights, model->weight_count, weight);
    const Weight *declared = &model->weights[builder->next_weight++];
    assert(strcmp(declared->name, weight.name) == 0);
    return declared;
}

Value *builder_parameter(Builder *builder, const char *name, Shape shape, Start start, bool decays)
{
    Model *model = builder->model;
    Weight wanted = {NULL, WEIGHT_PARAMETER, shape, model->chunks * CHUNK, start, .decays = decays};
    const Weight *weight = declare(builder, name, wanted);
    Value *value = graph_input(builder->graph, weight->name, shape, REGION_WEIGHTS,
                               weight->offset * (int64_t)sizeof(float));
    if (value && builder->training) {
        model->parameters += shape_elements(shape);
        model->chunks += divide_up(shape_elements(shape), CHUNK);
    }
    return value;
}

/* Returns the running statistics, as moments. */
static Value *declare_statistics(Builder *builder, int64_t channels, double momentum)
{
    Model *model = builder->model;
    Weight mean = {.kind = WEIGHT_STATISTIC,
                   .shape = SHAPE(TYPE_F32, channels),
                   .offset = round_up(model->measures, TENSOR_ALIGNMENT / sizeof(float)),
                   .momentum = (float)momentum};
    Weight variance = mean;
    variance.offset += channels;
    variance.start.centre = 1;
    if (builder->training)
        model->measures = variance.offset + channels;

    int64_t offset = declare(builder, "running_mean", mean)->offset;
    declare(builder, "running_var", variance);
    declare(builder, "num_batches_tracked",
            (Weight){.kind = WEIGHT_COUNTER, .shape = {.type = TYPE_I64}});
    return graph_input(builder->graph, "running", SHAPE(TYPE_F32, 1, 2, channels), REGION_RUNNING,
                       offset * (int64_t)sizeof(float));
}

void builder_summarize(Builder *builder, const char *kind, const Value *output)
{
    if (!builder->training)
        return;
    Model *model = builder->model;
    const Graph *graph = builder->graph;
    Range nodes = {builder->summarized_nodes, graph->node_count - builder->summarized_nodes};
    LayerSummary row = {graph->scope, kind, shape_of_sample(output->shape),
                        model->parameters - builder->summarized_parameters,
                        graph_flops(graph, nodes) / (double)output->shape.dims[0]};
    ARENA_APPEND(graph->arena, model->layers, model->layer_count, row);
    builder->summarized_nodes = graph->node_count;
    builder->summarized_parameters = model->parameters;
}

/* PyTorch's default for the weights and biases of convolutions and linear layers. */
static Start fan_in_start(Shape weight)
{
    return (Start){.spread = sqrt((double)weight.dims[0] / (double)shape_elements(weight))};
}

static Value *add_bias(Builder *builder, Value *x, Shape weight)
{
    Shape shape = SHAPE(TYPE_F32, weight.dims[0]);
    return graph_bias(builder->graph, x,
                      builder_parameter(builder, "bias", shape, fan_in_start(weight), false));
}

Value *builder_conv(Builder *builder, Value *x, int64_t channels, ConvParameters conv, bool bias)
{
    if (!x)
        return NULL;
    Shape shape = SHAPE(TYPE_F32, channels, conv.window.size[0], conv.window.size[1],
                        shape_columns(x->shape) / conv.groups);
    Value *filter = builder_parameter(builder, "weight", shape, fan_in_start(shape), true);
    Value *y = graph_conv(builder->graph, x, filter, conv);
    return bias ? add_bias(builder, y, shape) : y;
}

Value *builder_linear(Builder *builder, Value *x, int64_t features, bool bias)
{
    if (!x)
        return NULL;
    Shape shape = SHAPE(TYPE_F32, features, shape_columns(x->shape));
    Value *matrix = builder_parameter(builder, "weight", shape, fan_in_start(shape), true);
    Value *y = graph_matmul(builder->graph, x, matrix, (MatmulParameters){.transpose_b = true});
    return bias ? add_bias(builder, y, shape) : y;
}

Value *builder_batch_norm(Builder *builder, Value *x, double epsilon, double momentum)
{
    if (!x)
        return NULL;
    Graph *graph = builder->graph;
    int64_t groups = builder->request->micro_batch / builder->request->norm_group;
    if (shape_rows(x->shape) == groups) {
        error_set(&graph->error, ERROR_INPUT,
                  "BatchNorm would see one value per channel, which has no variance; raise "
                  "batch.micro and batch.norm_group to at least 2");
        graph->failed = true;
        return NULL;
    }
    Shape shape = SHAPE(TYPE_F32, shape_columns(x->shape));
    Value *gain = builder_parameter(builder, "weight", shape, (Start){.centre = 1}, false);
    Value *bias = builder_parameter(builder, "bias", shape, (Start){0}, false);
    Value *moments = declare_statistics(builder, shape.dims[0], momentum);
    if (moments && builder->training) {
        const Node *measured = graph_moments(graph, x, groups);
        value_place(measured->out[1], "statistics", REGION_MEASURES, moments->offset);
        moments = measured->out[0];
    }
    return graph_batch_norm(graph, x, moments, gain, bias, (float)epsilon);
}

Value *builder_dropout(Builder *builder, Value *x, double rate)
{
    if (!builder->training)
        return x;
    DropoutParameters dropout = {
        .seed = builder->request->seed,
        .stream = random_stream(PURPOSE_DROPOUT, builder->next_dropout++),
        .threshold = (uint32_t)lround(rate * 65536),
        .scale = (float)(1 / (1 - rate)),
    };
    return dropout.threshold ? graph_dropout(builder->graph, x, builder->place, dropout) : x;
}
