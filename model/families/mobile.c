/* MobileNetV2 (Sandler et al., 2018) and MNASNet-B1 (Tan et al., 2018). They differ in their
 * tables, and torchvision names them differently. */
#include "model/families/mobile_blocks.h"

#include <inttypes.h>
#include <math.h>

typedef struct MobileSettings {
    double width;
    double dropout;
} MobileSettings;

static const Field fields[] = {
    {FIELD(MobileSettings, width), .default_text = "1", .min = {OPEN, 0},
     .max = {CLOSED, MAX_MOBILE_FACTOR}, .help = "What the numbers of channels are multiplied by."},
    {FIELD(MobileSettings, dropout), .default_text = "0.2", .min = {CLOSED, 0}, .max = {OPEN, 1},
     .help = "The rate of dropout before the head."},
};

/* torchvision numbers the stem and all the blocks in one list. */
static const char *mobilenet_block(Arena *arena, const MobileStage *stages, int stage,
                                   int64_t block)
{
    int64_t feature = 1 + block;
    for (int earlier = 0; earlier < stage; earlier++)
        feature += stages[earlier].blocks;
    return arena_format(arena, "features.%" PRId64, feature);
}

static const MobileNames mobilenet_names = {
    .stem = {"features.0.0", "features.0.1"},
    .separable = {{".conv.0.0", ".conv.0.1"}, {".conv.1", ".conv.2"}},
    .inverted = {{".conv.0.0", ".conv.0.1"}, {".conv.1.0", ".conv.1.1"}, {".conv.2", ".conv.3"}},
    .last = {"features.18.0", "features.18.1"},
    .block = mobilenet_block,
};

static int64_t mobilenet_last_channels(double width)
{
    return larger(MOBILE_LAST_CHANNELS, mobile_scale_channels(width, MOBILE_LAST_CHANNELS));
}

static const MobileDesign mobilenet_v2 = {
    .names = &mobilenet_names,
    /* channels, blocks, stride, kernel, expansion */
    .stages = {{16, 1, 1, 3, 1},
               {24, 2, 2, 3, 6},
               {32, 3, 2, 3, 6},
               {64, 4, 2, 3, 6},
               {96, 3, 1, 3, 6},
               {160, 3, 2, 3, 6},
               {320, 1, 1, 3, 6}},
    .last_channels = mobilenet_last_channels,
    .activation = ACTIVATION_RELU6,
    .momentum = DEFAULT_MOMENTUM,
};

/* The first block's layers lie in the model's own list, and each later stage is a list there. */
static const char *mnasnet_block(Arena *arena, const MobileStage *stages, int stage, int64_t block)
{
    (void)stages;
    enum { LAST_OF_FIRST_BLOCK = 7 };
    return stage ? arena_format(arena, "layers.%d.%" PRId64, LAST_OF_FIRST_BLOCK + stage, block)
                 : "layers";
}

static const MobileNames mnasnet_names = {
    .stem = {"layers.0", "layers.1"},
    .separable = {{".3", ".4"}, {".6", ".7"}},
    .inverted = {{".layers.0", ".layers.1"},
                 {".layers.3", ".layers.4"},
                 {".layers.6", ".layers.7"}},
    .last = {"layers.14", "layers.15"},
    .block = mnasnet_block,
};

static int64_t mnasnet_last_channels(double width)
{
    (void)width;
    return MOBILE_LAST_CHANNELS;
}

static const MobileDesign mnasnet = {
    .names = &mnasnet_names,
    .stages = {{16, 1, 1, 3, 1},
               {24, 3, 2, 3, 3},
               {40, 3, 2, 5, 3},
               {80, 3, 2, 5, 6},
               {96, 2, 1, 3, 6},
               {192, 4, 2, 5, 6},
               {320, 1, 1, 3, 6}},
    .last_channels = mnasnet_last_channels,
    .activation = ACTIVATION_RELU,
    .momentum = 1 - 0.9997,
    .first_block_has_no_shortcut = true,
};

static const MobileDesign *design_of(const ModelSettings *model)
{
    return model_family(model) == &mnasnet_family ? &mnasnet : &mobilenet_v2;
}

static bool build(ModelOutput *output, Builder *builder, const void *settings, Error *err)
{
    const MobileSettings *mobile = settings;
    const ModelSettings *model = builder->request->model;
    const MobileDesign *design = design_of(model);
    Value *x = convnet_input(builder, err);
    if (!x)
        return false;
    MobileSizes sizes = mobile_sizes(design, mobile->width, 1);
    x = mobile_features(builder, x, design, &sizes); /* [samples, h / 32, w / 32, sizes.last] */

    /* MNASNet's is PyTorch's kaiming_uniform_ with mode="fan_out" and a gain of 1. */
    Initializer head = {.spread = 0.01, .is_normal = true};
    if (design == &mnasnet)
        head = (Initializer){.spread = sqrt(3 / (double)model->classes)};
    output->values = convnet_head(builder, x, mobile->dropout, &head);
    return true;
}

static bool recognize(bool *found, ModelSettings *model, const Safetensors *stored, Error *err)
{
    (void)err;
    MobileSettings *mobile = (void *)model->own;
    const MobileDesign *design = design_of(model);
    MobileSizes sizes = mobile_sizes(design, 1, 1);
    mobile_read_channels(&sizes, design, stored);
    *found = sizes.stem && mobile_find_factor(&mobile->width, mobile_has_width, design, &sizes);
    return true;
}

static const char *describe(Arena *arena, const ModelSettings *model)
{
    const MobileSettings *mobile = (const void *)model->own;
    return arena_format(arena, "a %s of width %g", model_types[model->type], mobile->width);
}

// clang-format off
#define WIDTH(factor) .settings = &(const MobileSettings){.width = (factor)}
// clang-format on

static const TimmModel mobilenet_v2_models[] = {
    {"mobilenetv2_035", WIDTH(0.35)}, {"mobilenetv2_050", WIDTH(0.5)},
    {"mobilenetv2_075", WIDTH(0.75)}, {"mobilenetv2_100", WIDTH(1)},
    {"mobilenetv2_140", WIDTH(1.4)},  {0},
};

static const TimmFamily mobilenet_v2_timm = {
    .models = mobilenet_v2_models,
    .fixed = (const FixedKey[]){{"act_layer", "[\"relu6\"]"}, MOBILE_FIXED_KEYS, {0}},
    .shape_keys = "width",
    .first_conv = {"features.0.0", "conv_stem"},
    .head = {"classifier.1", "classifier"},
    .recognize = recognize,
    .describe = describe,
};

const Family mobilenet_v2_family = {
    FAMILY_FIELDS(fields),
    CONVNET_FAMILY("model: {type: mobilenet_v2, width: 0.1}\n"
                   "optimizer: {type: lars, momentum: 0.9, weight_decay: 0.1}\n"),
    .has_batch_norm = true,
    .build = build,
    .timm = &mobilenet_v2_timm,
};

static const TimmModel mnasnet_models[] = {
    {"mnasnet_050", WIDTH(0.5)},
    {"mnasnet_075", WIDTH(0.75)},
    {"mnasnet_100", WIDTH(1)},
    {"mnasnet_140", WIDTH(1.4)},
    {0},
};

static const TimmFamily mnasnet_timm = {
    .models = mnasnet_models,
    .fixed = (const FixedKey[]){{"act_layer", "[\"relu\"]"}, MOBILE_FIXED_KEYS, {0}},
    .shape_keys = "width",
    .first_conv = {"layers.0", "conv_stem"},
    .head = {"classifier.1", "classifier"},
    .recognize = recognize,
    .describe = describe,
};

const Family mnasnet_family = {
    FAMILY_FIELDS(fields),  CONVNET_FAMILY("model: {type: mnasnet, width: 0.1}\noptimizer: sgd\n"),
    .has_batch_norm = true, .build = build,
    .timm = &mnasnet_timm,
};
