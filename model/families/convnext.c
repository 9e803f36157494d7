/* ConvNeXt (Liu et al., 2022), with timm's names and initializers. */
#include "model/families/convnet.h"

#include <inttypes.h>

enum { STAGES = 4, PATCH = 4, KERNEL = 7, MLP_RATIO = 4 };
enum { MAX_STAGE_BLOCKS = 100, MAX_WIDTH = 2048 };

static const double norm_epsilon = 1e-6;
static const Initializer weight_start = {.spread = 0.02, .is_normal = true};
static const Initializer layer_scale_start = {.centre = 1e-6};

typedef struct ConvNext {
    int64_t depths[STAGES];
    int64_t width;
    bool conv_mlp;
    double dropout;
} ConvNext;

static const Field fields[] = {
    {FIELD_OF(ConvNext, depths, &field_integer_array), .default_text = "[3, 3, 9, 3]",
     .min = {CLOSED, 1}, .max = {CLOSED, MAX_STAGE_BLOCKS},
     .help = "The blocks of each of the four stages. The default is ConvNeXt-T's; S, B and L have "
             "[3, 3, 27, 3]."},
    {FIELD(ConvNext, width), .default_text = "96", .min = {CLOSED, 2}, .max = {CLOSED, MAX_WIDTH},
     .known_as = "dims",
     .help = "The channels of the first stage, which each later one doubles: 96 in T and S, 128 in "
             "B and 192 in L."},
    {FIELD(ConvNext, conv_mlp), .default_text = "false",
     .help =
         "Whether a block's two linear layers are stored as 1x1 convolutions, as in timm's atto "
         "to nano. They compute the same."},
    {FIELD(ConvNext, dropout), .default_text = "0", .min = {CLOSED, 0}, .max = {OPEN, 1},
     .help = "The rate of dropout before the head."},
};

static void enter(Builder *builder, const char *parent, const char *name)
{
    const char *whole = arena_format(builder->graph->arena, "%s%s", parent, name);
    builder_enter(builder, (Scope){whole, whole});
}

static Value *norm(Builder *builder, const char *parent, const char *name, Value *x)
{
    enter(builder, parent, name);
    return builder_layer_norm(builder, x, norm_epsilon);
}

static Value *conv(Builder *builder, const char *parent, const char *name, Value *x,
                   int64_t channels, ConvParameters parameters)
{
    enter(builder, parent, name);
    return builder_conv(builder, x, channels, parameters,
                        (LayerOptions){.initializer = &weight_start});
}

/* A convolution whose windows abut. */
static ConvParameters patches(int32_t size)
{
    return (ConvParameters){{{size, size}, {size, size}, {0, 0}}, .groups = 1};
}

static Value *linear(Builder *builder, const ConvNext *net, const char *parent, const char *name,
                     Value *x, int64_t features)
{
    if (net->conv_mlp)
        return conv(builder, parent, name, x, features, patches(1));
    enter(builder, parent, name);
    return builder_linear(builder, x, features, (LayerOptions){.initializer = &weight_start});
}

/* The branch of a block. x: [samples, h, w, channels], and so is the result. */
static Value *branch(Builder *builder, const ConvNext *net, const char *name, Value *x)
{
    Graph *graph = builder->graph;
    int64_t channels = shape_columns(x->shape);
    ConvParameters depthwise = {{{KERNEL, KERNEL}, {1, 1}, {KERNEL / 2, KERNEL / 2}},
                                .groups = (int32_t)channels};
    Value *y = conv(builder, name, ".conv_dw", x, channels, depthwise);
    y = norm(builder, name, ".norm", y);
    if (!net->conv_mlp)
        y = graph_reshape(graph, y, SHAPE(TYPE_F32, shape_rows(x->shape), channels));
    y = linear(builder, net, name, ".mlp.fc1", y, MLP_RATIO * channels); /* [pixels, 4 channels] */
    y = graph_activation(graph, y, ACTIVATION_GELU);
    y = linear(builder, net, name, ".mlp.fc2", y, channels); /* [pixels, channels] */
    if (!net->conv_mlp)
        y = graph_reshape(graph, y, x->shape);
    enter(builder, name, "");
    Value *layer_scale =
        builder_parameter(builder, "gamma", SHAPE(TYPE_F32, channels), layer_scale_start, false);
    return graph_multiply(graph, y, layer_scale);
}

/* x: [samples, h, w, channels] -> [samples, h / 4, w / 4, width] */
static Value *stem(Builder *builder, const ConvNext *net, Value *x)
{
    x = conv(builder, "stem", ".0", x, net->width, patches(PATCH));
    if (!x)
        return NULL;
    x = norm(builder, "stem", ".1", x);
    enter(builder, "stem", "");
    builder_summarize(builder, "conv, norm", x);
    return x;
}

/* x: [samples, h, w, channels] -> [samples, h / 2, w / 2, 2 channels] */
static Value *downsample(Builder *builder, int stage, Value *x)
{
    const char *name = arena_format(builder->graph->arena, "stages.%d.downsample", stage);
    int64_t channels = 2 * shape_columns(x->shape);
    x = norm(builder, name, ".0", x);
    x = conv(builder, name, ".1", x, channels, patches(2));
    enter(builder, name, "");
    builder_summarize(builder, "norm, conv", x);
    return x;
}

static bool build(ModelOutput *output, Builder *builder, const void *settings, Error *err)
{
    const ConvNext *net = settings;
    Graph *graph = builder->graph;
    Value *x = convnet_input(builder, err);
    if (!x)
        return false;
    int64_t count = net->depths[0] + net->depths[1] + net->depths[2] + net->depths[3];
    int64_t index = 0;
    for (int stage = 0; x && stage < STAGES; stage++) {
        x = stage ? downsample(builder, stage, x) : stem(builder, net, x);
        for (int64_t i = 0; x && i < net->depths[stage]; i++, index++) {
            const char *name = arena_format(graph->arena, "stages.%d.blocks.%" PRId64, stage, i);
            builder_begin_block(builder);
            Value *y = branch(builder, net, name, x);
            y = builder_drop_path(builder, y, index, count);
            x = graph_sum(graph, y, x);
            builder_end_block(builder);
            builder_summarize(builder, "block", x);
        }
    }
    if (!x)
        return true;
    enter(builder, "head", ".global_pool");
    x = convnet_global_pool(builder, x); /* [samples, 1, 1, 8 width] */
    x = norm(builder, "head", ".norm", x);
    output->values = convnet_classifier(builder, x, net->dropout, &weight_start);
    return true;
}

/* timm's other ConvNeXts, each by a tensor that only it has. */
static const struct {
    const char *tensor;
    const char *variant;
} other_variants[] = {
    {"stages.0.blocks.0.mlp.grn.weight", "a ConvNeXt V2, with global response normalisation"},
    {"stem.2.weight", "a ConvNeXt with an overlapping stem"},
    {"stem.3.weight", "a ConvNeXt with an overlapping stem"},
    {"norm_pre.weight", "a ConvNeXt that normalises before it pools"},
    {"head.pre_logits.fc.weight", "a ConvNeXt with a hidden layer in its head"},
};

/* NULL for the one that is implemented. */
static const char *find_other_variant(const Safetensors *stored)
{
    for (int i = 0; i < COUNT_OF(other_variants); i++)
        if (safetensors_extent(stored, other_variants[i].tensor, 0))
            return other_variants[i].variant;
    return safetensors_extent(stored, "stem.1.bias", 0) ? NULL : "a ConvNeXt with RMS norms";
}

static bool recognize(bool *found, ModelSettings *model, const Safetensors *stored, Error *err)
{
    ConvNext *net = (void *)model->own;
    net->width = safetensors_extent(stored, "stages.0.blocks.0.conv_dw.weight", 0);
    *found = net->width && safetensors_extent(stored, "stem.0.weight", 0);
    if (!*found)
        return true;
    const char *variant = find_other_variant(stored);
    if (variant)
        return refuse(err,
                      "it holds %s, which Lockstep does not implement; use a plain one, as "
                      "timm/convnext_tiny.fb_in22k_ft_in1k is",
                      variant);
    net->conv_mlp = safetensors_extent(stored, "stages.0.blocks.0.mlp.fc1.weight", 2);
    for (int stage = 0; stage < STAGES; stage++) {
        ShortText blocks = short_text("stages.%d.blocks", stage);
        ShortText first = short_text("stages.%d.blocks.0.conv_dw.weight", stage);
        net->depths[stage] = convnet_count_blocks(stored, blocks.text, "conv_dw.weight");
        if (net->width > MAX_WIDTH || net->depths[stage] > MAX_STAGE_BLOCKS ||
            safetensors_extent(stored, first.text, 0) != net->width << stage)
            return refuse(err,
                          "it holds a ConvNeXt whose stage %d does not fit; use one of four stages "
                          "of up to %d blocks, whose channels double from at most %d",
                          stage, MAX_STAGE_BLOCKS, MAX_WIDTH);
    }
    return true;
}

static const char *describe(Arena *arena, const ModelSettings *model)
{
    const ConvNext *net = (const void *)model->own;
    const int64_t *depths = net->depths;
    return arena_format(arena,
                        "a ConvNeXt of width %" PRId64 " and depths [%" PRId64 ", %" PRId64
                        ", %" PRId64 ", %" PRId64 "]%s",
                        net->width, depths[0], depths[1], depths[2], depths[3],
                        net->conv_mlp ? ", with conv_mlp" : "");
}

static json_t *describe_size(const void *settings)
{
    const ConvNext *net = settings;
    json_t *depths = json_array();
    json_t *dims = json_array();
    for (int stage = 0; stage < STAGES; stage++) {
        json_array_append_new(depths, json_integer(net->depths[stage]));
        json_array_append_new(dims, json_integer(net->width << stage));
    }
    return json_pack("{s:o, s:o, s:b}", "depths", depths, "dims", dims, "conv_mlp", net->conv_mlp);
}

#define SIZE(others, third, channels, has_convs)                           \
    .settings = &(const ConvNext)                                          \
    {                                                                      \
        {others, others, third, others}, channels, .conv_mlp = (has_convs) \
    }

static const TimmModel timm_models[] = {
    {"convnext_tiny", SIZE(3, 9, 96, false)},     {"convnext_small", SIZE(3, 27, 96, false)},
    {"convnext_base", SIZE(3, 27, 128, false)},   {"convnext_large", SIZE(3, 27, 192, false)},
    {"convnext_xlarge", SIZE(3, 27, 256, false)}, {"convnext_atto", SIZE(2, 6, 40, true)},
    {"convnext_femto", SIZE(2, 6, 48, true)},     {"convnext_pico", SIZE(2, 6, 64, true)},
    {"convnext_nano", SIZE(2, 8, 80, true)},      {0},
};

static const FixedKey timm_fixed[] = {
    {"act_layer", "[\"gelu\"]"},    {"norm_layer", "[\"layernorm\", \"layernorm2d\"]"},
    {"norm_eps", "[1e-6]"},         {"kernel_sizes", "[7, [7, 7, 7, 7]]"},
    {"stem_type", "[\"patch\"]"},   {"patch_size", "[4]"},
    {"conv_bias", "[true]"},        {"use_grn", "[false]"},
    {"head_norm_first", "[false]"}, {0},
};

static const TimmFamily timm = {
    .models = timm_models,
    .fixed = timm_fixed,
    .shape_keys = "depths width conv_mlp",
    .size_args = "depths dims conv_mlp",
    .describe_size = describe_size,
    .is_timm_only = true,
    .first_conv = {"stem.0", "stem.0"},
    .head = {"head.fc", "head.fc"},
    .recognize = recognize,
    .describe = describe,
};

const Family convnext_family = {
    FAMILY_FIELDS(fields),
    CONVNET_FAMILY("model: {type: convnext, width: 8, depths: [1, 1, 1, 1], drop_path: 0.5}\n"
                   "optimizer: adamw\n"),
    .build = build,
    .timm = &timm,
};
