#include "model/families/convnet.h"

#include "model/operators/operators.h"

#include <inttypes.h>
#include <math.h>

static const double norm_epsilon = 1e-5;

const char *const convnet_other_heads[] = {"fc.*", "classifier.*", "head.*", NULL};

Scope scope_append(Arena *arena, Scope scope, const char *name, const char *mapped_name)
{
    return (Scope){arena_format(arena, "%s%s", scope.name, name),
                   arena_format(arena, "%s%s", scope.mapped_name, mapped_name)};
}

Value *convnet_input(Builder *builder, Error *err)
{
    const ModelSettings *model = builder->request->model;
    Value *x = builder_normalized_input(builder, err);
    if (!x || x->shape.rank == 4)
        return x;
    error_set(err, ERROR_INPUT,
              "%s takes images, but the samples are vectors; use a list of layers",
              model_types[model->type]);
    settings_locate(err, &model->origin, "type");
    return NULL;
}

Value *conv_unit(Builder *builder, Value *x, ConvUnit unit, double momentum)
{
    if (!x)
        return NULL;
    int32_t pad = unit.kernel / 2;
    ConvParameters conv = {{{unit.kernel, unit.kernel}, {unit.stride, unit.stride}, {pad, pad}},
                           .groups = (int32_t)larger(unit.groups, 1)};
    /* PyTorch's kaiming_normal_ with mode="fan_out". */
    double fan_out = (double)(unit.channels * unit.kernel * unit.kernel);
    if (unit.fan_out_is_per_group)
        fan_out /= conv.groups;
    Initializer kaiming = {.spread = sqrt(2 / fan_out), .is_normal = true};
    builder_enter(builder, unit.conv);
    x = builder_conv(builder, x, unit.channels, conv,
                     (LayerOptions){.no_bias = true, .initializer = &kaiming});
    if (!x)
        return NULL;
    builder_enter(builder, unit.norm);
    x = builder_batch_norm(builder, x, norm_epsilon, momentum);
    if (!x)
        return NULL;
    x = unit.activation ? graph_activation(builder->graph, x, unit.activation) : x;
    builder_enter(builder, unit.conv);
    builder_summarize(builder, unit.groups == unit.channels ? "depthwise, norm" : "conv, norm", x);
    return x;
}

Value *convnet_residual(Builder *builder, Scope block, Value *y, Value *shortcut,
                        Activation activation)
{
    if (builder->graph->failed)
        return NULL;
    builder_enter(builder, block);
    y = graph_sum(builder->graph, y, shortcut);
    y = activation ? graph_activation(builder->graph, y, activation) : y;
    builder_summarize(builder, "residual", y);
    return y;
}

Value *convnet_global_pool(Builder *builder, Value *x)
{
    if (!x)
        return NULL;
    int32_t height = (int32_t)x->shape.dims[1];
    int32_t width = (int32_t)x->shape.dims[2];
    return graph_avg_pool(builder->graph, x, (Window){{height, width}, {height, width}, {0, 0}});
}

Value *convnet_classifier(Builder *builder, Value *x, double dropout,
                          const Initializer *initializer)
{
    if (!x)
        return NULL;
    const ModelSettings *model = builder->request->model;
    int first = builder->next_weight;
    builder_enter(builder, model_family(model)->timm->head);
    x = graph_flatten(builder->graph, x); /* [samples, channels] */
    x = builder_dropout(builder, x, dropout);
    x = builder_linear(builder, x, model->classes, (LayerOptions){.initializer = initializer});
    builder_mark_head(builder, first);
    builder_summarize(builder, "pool, linear", x);
    return x; /* [samples, classes] */
}

Value *convnet_head(Builder *builder, Value *x, double dropout, const Initializer *initializer)
{
    if (!x)
        return NULL;
    builder_enter(builder, model_family(builder->request->model)->timm->head);
    return convnet_classifier(builder, convnet_global_pool(builder, x), dropout, initializer);
}

int64_t convnet_count_blocks(const Safetensors *stored, const char *blocks, const char *tensor)
{
    for (int64_t count = 0;; count++) {
        ShortText name = short_text("%s.%" PRId64 ".%s", blocks, count, tensor);
        if (!safetensors_extent(stored, name.text, 0))
            return count;
    }
}
