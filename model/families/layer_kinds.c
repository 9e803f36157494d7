/* The plain layers of a list: each one's settings, and what it adds to the graph. */
#include "model/families/layers.h"
#include "model/operators/operators.h"

#include <inttypes.h>

#define WIDTH_BOUNDS .min = {CLOSED, 1}, .max = {CLOSED, INT32_MAX}
#define WINDOW_BOUNDS(least) .min = {CLOSED, least}, .max = {CLOSED, 65536}

static Window window_of(Pair kernel, Pair stride, Pair padding)
{
    return (Window){{(int32_t)kernel.height, (int32_t)kernel.width},
                    {(int32_t)stride.height, (int32_t)stride.width},
                    {(int32_t)padding.height, (int32_t)padding.width}};
}

typedef struct Conv {
    Origin origin;
    int64_t channels;
    Pair kernel;
    Pair stride;
    Pair padding;
    int64_t groups;
    bool bias;
} Conv;

static const Field conv_fields[] = {
    {FIELD(Conv, channels), .required = true, WIDTH_BOUNDS,
     .help = "Output channels. Those of the input are inferred."},
    {FIELD(Conv, kernel), .required = true, WINDOW_BOUNDS(1), .help = "The filter's size."},
    {FIELD(Conv, stride), .default_text = "1", WINDOW_BOUNDS(1),
     .help = "The step between outputs."},
    {FIELD(Conv, padding), .default_text = "0", WINDOW_BOUNDS(0),
     .help = "Zeros added on each side."},
    {FIELD(Conv, groups), .default_text = "1", WIDTH_BOUNDS,
     .help = "Separate convolutions side by side. It divides the input and the output channels."},
    {FIELD(Conv, bias), .default_text = "true", .help = "Whether each channel has a bias."},
};

static bool build_conv(Value **y, Builder *builder, Value *x, const void *settings, Error *err)
{
    const Conv *conv = settings;
    int64_t inputs = shape_columns(x->shape);
    if (inputs % conv->groups || conv->channels % conv->groups)
        return settings_refuse(err, &conv->origin, "groups",
                               "%" PRId64 " must divide both the %" PRId64 " input and the %" PRId64
                               " output channels",
                               conv->groups, inputs, conv->channels);
    ConvParameters parameters = {window_of(conv->kernel, conv->stride, conv->padding),
                                 .groups = (int32_t)conv->groups};
    *y = builder_conv(builder, x, conv->channels, parameters,
                      (LayerOptions){.no_bias = !conv->bias});
    return true;
}

const LayerKind conv_layer = {
    {"conv", "A convolution, as PyTorch's Conv2d.", SECTION(Conv, conv_fields)},
    build_conv,
    .needs_image = true,
};

typedef struct Linear {
    Origin origin;
    int64_t features;
    bool bias;
} Linear;

static const Field linear_fields[] = {
    {FIELD(Linear, features), .required = true, WIDTH_BOUNDS, .word = "auto",
     .help = "Outputs. With `auto`, one for each of the data's classes or targets."},
    {FIELD(Linear, bias), .default_text = "true", .help = "Whether each output has a bias."},
};

static bool build_linear(Value **y, Builder *builder, Value *x, const void *settings, Error *err)
{
    const Linear *linear = settings;
    if (x->shape.rank != 2)
        return settings_refuse(err, &linear->origin, NULL,
                               "its input is an image (%s); put flatten before it",
                               shape_text(shape_of_sample(x->shape)).text);
    int first = builder->next_weight;
    int64_t features =
        linear->features == SETTING_AUTO ? builder->request->outputs : linear->features;
    *y = builder_linear(builder, x, features, (LayerOptions){.no_bias = !linear->bias});
    builder_mark_head(builder, first); /* until a later linear layer takes its place */
    return true;
}

const LayerKind linear_layer = {
    {"linear", "A fully connected layer.", SECTION(Linear, linear_fields), .shorthand = "features"},
    .build = build_linear,
};

#define ACTIVATION_LAYER(name, help, kind)                         \
    {                                                              \
        {name, help, .size = sizeof(Origin)}, .activation = (kind) \
    }

const LayerKind relu_layer = ACTIVATION_LAYER("relu", "max(x, 0).", ACTIVATION_RELU);
const LayerKind relu6_layer = ACTIVATION_LAYER("relu6", "min(max(x, 0), 6).", ACTIVATION_RELU6);
const LayerKind gelu_layer = ACTIVATION_LAYER("gelu", "The exact GELU, with erf.", ACTIVATION_GELU);
const LayerKind silu_layer = ACTIVATION_LAYER("silu", "x / (1 + exp(-x)).", ACTIVATION_SILU);

typedef struct ListedPool {
    Origin origin;
    Pair kernel;
    Pair stride;
    Pair padding;
} ListedPool;

static const Field pool_fields[] = {
    {FIELD(ListedPool, kernel), .required = true, WINDOW_BOUNDS(1), .help = "The window's size."},
    {FIELD(ListedPool, stride), WINDOW_BOUNDS(1),
     .help = "The step between windows; by default, the window's size."},
    {FIELD(ListedPool, padding), .default_text = "0", WINDOW_BOUNDS(0),
     .help = "Added on each side; at most half the window."},
};

static Window pool_window(const ListedPool *pool)
{
    return window_of(pool->kernel, pool->stride.height ? pool->stride : pool->kernel,
                     pool->padding);
}

static bool build_max_pool(Value **y, Builder *builder, Value *x, const void *settings, Error *err)
{
    (void)err;
    *y = graph_max_pool(builder->graph, x, pool_window(settings));
    return true;
}

static bool build_avg_pool(Value **y, Builder *builder, Value *x, const void *settings, Error *err)
{
    (void)err;
    *y = graph_avg_pool(builder->graph, x, pool_window(settings));
    return true;
}

static bool build_global_avg_pool(Value **y, Builder *builder, Value *x, const void *settings,
                                  Error *err)
{
    (void)settings;
    (void)err;
    Pair image = {x->shape.dims[1], x->shape.dims[2]};
    *y = graph_avg_pool(builder->graph, x, window_of(image, image, (Pair){0}));
    return true;
}

const LayerKind max_pool_layer = {
    {"max_pool", "The largest value of each window.", SECTION(ListedPool, pool_fields),
     .shorthand = "kernel"},
    build_max_pool,
    .needs_image = true,
};

const LayerKind avg_pool_layer = {
    {"avg_pool", "The mean of each window, counting padding as zeros.",
     SECTION(ListedPool, pool_fields), .shorthand = "kernel"},
    build_avg_pool,
    .needs_image = true,
};

const LayerKind global_avg_pool_layer = {
    {"global_avg_pool", "Each channel's mean, as a 1x1 image: PyTorch's AdaptiveAvgPool2d(1).",
     .size = sizeof(Origin)},
    build_global_avg_pool,
    .needs_image = true,
};

typedef struct ListedDropout {
    Origin origin;
    double rate;
} ListedDropout;

static const Field dropout_fields[] = {
    {FIELD(ListedDropout, rate), .default_text = "0.5", .min = {CLOSED, 0}, .max = {OPEN, 1},
     .help = "The chance that a value is zeroed, to the nearest 1/65536."},
};

static bool build_dropout(Value **y, Builder *builder, Value *x, const void *settings, Error *err)
{
    (void)err;
    *y = builder_dropout(builder, x, ((const ListedDropout *)settings)->rate);
    return true;
}

const LayerKind dropout_layer = {
    {"dropout", "In training, zeroes values at random and scales up the rest.",
     SECTION(ListedDropout, dropout_fields), .shorthand = "rate"},
    .build = build_dropout,
};

static bool build_flatten(Value **y, Builder *builder, Value *x, const void *settings, Error *err)
{
    (void)settings;
    (void)err;
    *y = graph_flatten(builder->graph, x);
    return true;
}

const LayerKind flatten_layer = {
    {"flatten", "Makes each image a vector, channel by channel as PyTorch does.",
     .size = sizeof(Origin)},
    .build = build_flatten,
};
