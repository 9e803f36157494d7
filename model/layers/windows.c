/* The layers that slide a window over an image: convolutions and pools. */
#include "base/config/fields.h"
#include "model/layers/layers.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static Window window_of(Pair kernel, Pair stride, Pair padding)
{
    return (Window){{(int32_t)kernel.height, (int32_t)kernel.width},
                    {(int32_t)stride.height, (int32_t)stride.width},
                    {(int32_t)padding.height, (int32_t)padding.width}};
}

typedef struct Conv {
    Layer layer;
    int64_t channels;
    Pair kernel;
    Pair stride;
    Pair padding;
    Pair dilation;
    Pair output_padding; /* of a transposed one */
    int64_t groups;
    bool bias;
} Conv;

static bool read_padding(void *member, const Field *field, const Item *item, const char *path,
                         Arena *arena, Error *err)
{
    *(Pair *)member = (Pair){0};
    return (item->kind == ITEM_SCALAR && strcmp(item->text, "valid") == 0) ||
           field_pair.read(member, field, item, path, arena, err);
}

static Item *write_padding(const void *member, const Field *field, Arena *arena)
{
    return field_pair.write(member, field, arena);
}

static json_t *padding_schema(const Field *field)
{
    return schema_or_word(field_pair.schema(field), &(Field){.word = "valid"});
}

static const FieldType field_padding = {read_padding, write_padding, padding_schema,
                                        .noun = "whole number or [height, width]"};

// clang-format off
#define CONV_FIELDS(stride_help, ...)                                                              \
    LAYER_FIELDS,                                                                                  \
    {FIELD(Conv, channels), .required = true, WIDTH_BOUNDS,                                        \
     .help = "Output channels. Those of the input are inferred."},                                 \
    {FIELD(Conv, kernel), .required = true, WINDOW_BOUNDS(1), .help = "The filter's size."},       \
    {FIELD(Conv, stride), .default_text = "1", WINDOW_BOUNDS(1), .help = (stride_help)},           \
    {__VA_ARGS__, .default_text = "0", WINDOW_BOUNDS(0)},                                          \
    {FIELD(Conv, dilation), .default_text = "1", .min = {CLOSED, 1}, .max = {CLOSED, 4096},        \
     .help = "The step between the filter's taps."},                                               \
    {FIELD(Conv, groups), .default_text = "1", WIDTH_BOUNDS,                                       \
     .help = "Separate convolutions side by side. It divides the input and the output channels."}, \
    {FIELD(Conv, bias), .default_text = "true", .help = "Whether each channel has a bias."}
// clang-format on

static const Field conv_fields[] = {
    CONV_FIELDS("The step between outputs.", FIELD_OF(Conv, padding, &field_padding),
                .word = "same",
                .help = "Zeros added on each side. As in PyTorch, `same` keeps the size at a "
                        "stride of 1, and `valid` is 0."),
};

static const Field conv_transpose_fields[] = {
    CONV_FIELDS("How many times larger the output is.", FIELD(Conv, padding),
                .help = "Taken off each side of the output."),
    {FIELD(Conv, output_padding), .default_text = "0", WINDOW_BOUNDS(0),
     .help = "Added to the output's bottom and right; less than the stride."},
};

/* Turns `same` into a number, along one axis. */
static bool resolve_padding(int64_t *padding, const Conv *conv, int64_t reach, int64_t stride,
                            Error *err)
{
    if (*padding != SETTING_KEYWORD)
        return true;
    *padding = reach / 2;
    if (stride != 1)
        return settings_refuse(err, &conv->layer.origin, "padding",
                               "same needs a stride of 1, as in PyTorch; with this stride, give a "
                               "number such as %" PRId64,
                               *padding);
    return reach % 2 == 0 ||
           settings_refuse(err, &conv->layer.origin, "padding",
                           "same would pad %" PRId64 " on one side and %" PRId64
                           " on the other, and both get the same here; use an odd kernel, or give "
                           "a number",
                           *padding, *padding + 1);
}

static bool conv_parameters(ConvParameters *parameters, const Conv *conv, const Value *x,
                            Error *err)
{
    int64_t inputs = shape_columns(x->shape);
    if (inputs % conv->groups || conv->channels % conv->groups)
        return settings_refuse(err, &conv->layer.origin, "groups",
                               "%" PRId64 " must divide both the %" PRId64 " input and the %" PRId64
                               " output channels",
                               conv->groups, inputs, conv->channels);
    Pair padding = conv->padding;
    Pair reach = {conv->dilation.height * (conv->kernel.height - 1),
                  conv->dilation.width * (conv->kernel.width - 1)};
    if (!resolve_padding(&padding.height, conv, reach.height, conv->stride.height, err) ||
        !resolve_padding(&padding.width, conv, reach.width, conv->stride.width, err))
        return false;
    *parameters = (ConvParameters){window_of(conv->kernel, conv->stride, padding),
                                   (int32_t)conv->groups,
                                   {(int32_t)conv->dilation.height, (int32_t)conv->dilation.width}};
    return true;
}

static bool build_conv(Value **y, Builder *builder, Value *x, const void *settings, Error *err)
{
    const Conv *conv = settings;
    ConvParameters parameters;
    if (!conv_parameters(&parameters, conv, x, err))
        return false;
    *y = builder_conv(builder, x, conv->channels, parameters,
                      (LayerOptions){.no_bias = !conv->bias});
    return true;
}

static bool build_conv_transpose(Value **y, Builder *builder, Value *x, const void *settings,
                                 Error *err)
{
    const Conv *conv = settings;
    ConvParameters parameters;
    if (!conv_parameters(&parameters, conv, x, err))
        return false;
    Shape shape = SHAPE(TYPE_F32, shape_columns(x->shape), conv->kernel.height, conv->kernel.width,
                        conv->channels / conv->groups);
    /* PyTorch takes the fan-in from the weight's later dimensions, as it does for Conv2d. */
    Initializer uniform = {.spread = 1 / sqrt((double)shape_elements(shape_of_sample(shape)))};
    Value *weight = builder_parameter(builder, "weight", shape, uniform, true);
    *y = graph_conv_transpose(builder->graph, x, weight, parameters, conv->output_padding);
    if (conv->bias) {
        Value *bias =
            builder_parameter(builder, "bias", SHAPE(TYPE_F32, conv->channels), uniform, false);
        *y = graph_bias(builder->graph, *y, bias);
    }
    return true;
}

const LayerKind conv_layer = {
    {"conv", "A convolution, as PyTorch's Conv2d.", SECTION(Conv, conv_fields)},
    build_conv,
    .takes = LAYOUT_IMAGE,
};

const LayerKind conv_transpose_layer = {
    {"conv_transpose", "A transposed convolution, as PyTorch's ConvTranspose2d.",
     SECTION(Conv, conv_transpose_fields)},
    build_conv_transpose,
    .takes = LAYOUT_IMAGE,
    .example = "conv_transpose: {channels: 4, kernel: 2, padding: 1, dilation: 2}",
};

typedef struct ListedPool {
    Layer layer;
    Pair kernel;
    Pair stride;
    Pair padding;
} ListedPool;

static const Field pool_fields[] = {
    LAYER_FIELDS,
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
    .takes = LAYOUT_IMAGE,
};

const LayerKind avg_pool_layer = {
    {"avg_pool", "The mean of each window, counting padding as zeros.",
     SECTION(ListedPool, pool_fields), .shorthand = "kernel"},
    build_avg_pool,
    .takes = LAYOUT_IMAGE,
};

const LayerKind global_avg_pool_layer = {
    {"global_avg_pool", "Each channel's mean, as a 1x1 image: PyTorch's AdaptiveAvgPool2d(1).",
     NO_SETTINGS},
    build_global_avg_pool,
    .takes = LAYOUT_IMAGE,
};
