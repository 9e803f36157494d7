#include "model/families/convnet.h"

#include "model/operators/operators.h"

#include <math.h>

static const double norm_epsilon = 1e-5;

Scope family_scope(Builder *builder, Scope scope, const char *name, const char *alias)
{
    Arena *arena = builder->graph->arena;
    return (Scope){arena_format(arena, "%s%s", scope.name, name),
                   arena_format(arena, "%s%s", scope.alias, alias)};
}

Value *family_unit(Builder *builder, Value *x, ConvUnit unit, double momentum)
{
    if (!x)
        return NULL;
    int32_t pad = unit.kernel / 2;
    ConvParameters conv = {{{unit.kernel, unit.kernel}, {unit.stride, unit.stride}, {pad, pad}},
                           unit.depthwise ? (int32_t)unit.channels : 1};
    builder_enter(builder, unit.conv);
    x = builder_conv(builder, x, unit.channels, conv, false);
    if (!x)
        return NULL;
    builder_enter(builder, unit.norm);
    x = builder_batch_norm(builder, x, norm_epsilon, momentum);
    if (!x)
        return NULL;
    x = unit.activation ? graph_activation(builder->graph, x, unit.activation) : x;
    builder_enter(builder, unit.conv);
    builder_summarize(builder, unit.depthwise ? "depthwise, norm" : "conv, norm", x);
    return x;
}

Value *family_join(Builder *builder, Scope block, Value *y, Value *shortcut, Activation activation)
{
    if (builder->graph->failed)
        return NULL;
    builder_enter(builder, block);
    y = graph_sum(builder->graph, y, shortcut);
    y = activation ? graph_activation(builder->graph, y, activation) : y;
    builder_summarize(builder, "residual", y);
    return y;
}

Value *family_head(Builder *builder, Value *x, Scope head)
{
    if (!x)
        return NULL;
    const ModelSettings *settings = builder->request->model;
    int32_t height = (int32_t)x->shape.dims[1];
    int32_t width = (int32_t)x->shape.dims[2];
    builder_enter(builder, head);
    x = graph_avg_pool(builder->graph, x, (Window){{height, width}, {height, width}, {0, 0}});
    x = builder_dropout(builder, graph_flatten(builder->graph, x), settings->dropout);
    x = builder_linear(builder, x, settings->classes, true);
    if (x)
        builder_summarize(builder, "pool, linear", x);
    return x;
}

int64_t family_scaled(double width, int64_t channels)
{
    enum { MULTIPLE = 8 };
    double wanted = (double)channels * width;
    int64_t rounded = larger(MULTIPLE, (int64_t)(wanted + MULTIPLE / 2.0) / MULTIPLE * MULTIPLE);
    return (double)rounded < 0.9 * wanted ? rounded + MULTIPLE : rounded;
}

Initializer family_filter_start(Shape filter)
{
    return (Initializer){.spread = sqrt(2 / (double)shape_rows(filter)), .is_normal = true};
}
