/* EfficientNet (Tan and Le, 2019): MNASNet's kind of blocks with squeeze-and-excitation and SiLU,
 * scaled in width and depth. It is timm's, which pads both sides alike; the tf_ models do not. */
#include "model/families/mobile_blocks.h"

#include <math.h>

typedef struct EfficientNet {
    double width;
    double depth;
    double dropout;
} EfficientNet;

static const Field fields[] = {
    {FIELD(EfficientNet, width), .default_text = "1", .min = {OPEN, 0},
     .max = {CLOSED, MAX_MOBILE_FACTOR}, .known_as = "channel_multiplier width_coefficient",
     .help = "What B0's numbers of channels are multiplied by. B1 to B4 have 1, 1.1, 1.2 and 1.4."},
    {FIELD(EfficientNet, depth), .default_text = "1", .min = {OPEN, 0},
     .max = {CLOSED, MAX_MOBILE_FACTOR}, .known_as = "depth_multiplier depth_coefficient",
     .help = "What B0's numbers of blocks are multiplied by, and then rounded up. B1 to B4 have "
             "1.1, 1.2, 1.4 and 1.8."},
    {FIELD(EfficientNet, dropout), .default_text = "0.2", .min = {CLOSED, 0}, .max = {OPEN, 1},
     .help = "The rate of dropout before the head."},
};

static int64_t last_channels(double width)
{
    return mobile_scale_channels(width, MOBILE_LAST_CHANNELS);
}

static const MobileDesign b0 = {
    .names = &mobile_timm_names,
    /* channels, blocks, stride, kernel, expansion */
    .stages = {{16, 1, 1, 3, 1},
               {24, 2, 2, 3, 6},
               {40, 2, 2, 5, 6},
               {80, 3, 2, 3, 6},
               {112, 3, 1, 5, 6},
               {192, 4, 2, 5, 6},
               {320, 1, 1, 3, 6}},
    .last_channels = last_channels,
    .activation = ACTIVATION_SILU,
    .momentum = DEFAULT_MOMENTUM,
    .squeezes_and_excites = true,
    .fan_out_is_per_group = true,
};

static bool build(ModelOutput *output, Builder *builder, const void *settings, Error *err)
{
    const EfficientNet *net = settings;
    Value *x = convnet_input(builder, err);
    if (!x)
        return false;
    MobileSizes sizes = mobile_sizes(&b0, net->width, net->depth);
    x = mobile_features(builder, x, &b0, &sizes); /* [samples, h / 32, w / 32, 1280 * width] */
    Initializer head = {.spread = 1 / sqrt((double)builder->request->model->classes)};
    output->values = convnet_head(builder, x, net->dropout, &head);
    return true;
}

#define FACTORS(w, d)                 \
    .settings = &(const EfficientNet) \
    {                                 \
        .width = (w), .depth = (d)    \
    }

static const TimmModel timm_models[] = {
    {"efficientnet_b0", FACTORS(1, 1)},
    {"efficientnet_b1", FACTORS(1, 1.1)},
    {"efficientnet_b2", FACTORS(1.1, 1.2)},
    {"efficientnet_b3", FACTORS(1.2, 1.4)},
    {"efficientnet_b4", FACTORS(1.4, 1.8)},
    {"efficientnet_b5", FACTORS(1.6, 2.2)},
    {"efficientnet_b6", FACTORS(1.8, 2.6)},
    {"efficientnet_b7", FACTORS(2, 3.1)},
    {"efficientnet_b8", FACTORS(2.2, 3.6)},
    {"efficientnet_l2", FACTORS(4.3, 5.3)},
    {0},
};

static bool has_depth(const MobileDesign *design, const MobileSizes *found, double depth)
{
    MobileSizes sizes = mobile_sizes(design, 1, depth);
    for (int s = 0; s < MOBILE_STAGES; s++)
        if (found->stages[s].blocks != sizes.stages[s].blocks)
            return false;
    return true;
}

static bool has_factors(const MobileSizes *found, const EfficientNet *net)
{
    return mobile_has_width(&b0, found, net->width) && has_depth(&b0, found, net->depth);
}

/* Of the factors that give these sizes: the stated ones, or a named model's, or the roundest. */
static bool find_factors(EfficientNet *net, const MobileSizes *found)
{
    for (const TimmModel *model = timm_models; model->name && !has_factors(found, net); model++) {
        const EfficientNet *named = model->settings;
        if (has_factors(found, named))
            *net = (EfficientNet){named->width, named->depth, net->dropout};
    }
    return mobile_find_factor(&net->width, mobile_has_width, &b0, found) &&
           mobile_find_factor(&net->depth, has_depth, &b0, found);
}

static bool recognize(bool *found, ModelSettings *model, const Safetensors *stored, Error *err)
{
    (void)err;
    *found = safetensors_extent(stored, "blocks.0.0.se.conv_reduce.weight", 0);
    if (!*found)
        return true;
    MobileSizes sizes = mobile_sizes(&b0, 1, 1);
    for (int s = 0; s < MOBILE_STAGES; s++) {
        ShortText stage = short_text("blocks.%d", s);
        sizes.stages[s].blocks = convnet_count_blocks(stored, stage.text, "conv_dw.weight");
    }
    mobile_read_channels(&sizes, &b0, stored);
    *found = find_factors((void *)model->own, &sizes);
    return true;
}

static const char *describe(Arena *arena, const ModelSettings *model)
{
    const EfficientNet *net = (const void *)model->own;
    return arena_format(arena, "an EfficientNet of width %g and depth %g", net->width, net->depth);
}

static const TimmFamily timm = {
    .models = timm_models,
    .fixed = (const FixedKey[]){{"act_layer", "[\"swish\", \"silu\"]"}, MOBILE_FIXED_KEYS, {0}},
    .shape_keys = "width depth",
    .is_timm_only = true,
    .first_conv = {"conv_stem", "conv_stem"},
    .head = {"classifier", "classifier"},
    .recognize = recognize,
    .describe = describe,
};

const Family efficientnet_family = {
    FAMILY_FIELDS(fields),
    CONVNET_FAMILY("model: {type: efficientnet, width: 0.1, depth: 0.25, drop_path: 0.5}\n"
                   "optimizer: sgd\n"),
    .has_batch_norm = true,
    .build = build,
    .timm = &timm,
};
