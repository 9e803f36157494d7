/* MobileNetV2 (Sandler et al., 2018) and MNASNet-B1 (Tan et al., 2018): a stem, a depthwise block
 * without expansion, stages of inverted residual blocks, and a wide 1x1 convolution. They differ in
 * their tables, and torchvision names them differently. */
#include "model/families/convnet.h"

#include <math.h>

enum { STEM_CHANNELS = 32, FIRST_CHANNELS = 16, LAST_CHANNELS = 1280, STAGES = 6 };

enum { MAX_WIDTH_FACTOR = 16 };

typedef struct MobileSettings {
    double width;
    double dropout;
} MobileSettings;

static const Field fields[] = {
    {FIELD(MobileSettings, width), .default_text = "1", .min = {OPEN, 0},
     .max = {CLOSED, MAX_WIDTH_FACTOR}, .help = "What the numbers of channels are multiplied by."},
    {FIELD(MobileSettings, dropout), .default_text = "0.2", .min = {CLOSED, 0}, .max = {OPEN, 1},
     .help = "The rate of dropout before the head."},
};

typedef struct MobileStage {
    int channels, blocks, stride, kernel, expansion;
} MobileStage;

/* The names of a unit's convolution and norm. */
typedef const char *const UnitNames[2];

typedef struct Mobile {
    MobileStage stages[STAGES];
    Activation activation;
    double momentum;
    bool is_mobilenet;
    UnitNames stem, first[2], block[3], last;
} Mobile;

static const UnitNames timm_stem = {"conv_stem", "bn1"};
static const UnitNames timm_first[] = {{"blocks.0.0.conv_dw", "blocks.0.0.bn1"},
                                       {"blocks.0.0.conv_pw", "blocks.0.0.bn2"}};
static const UnitNames timm_block[] = {
    {".conv_pw", ".bn1"}, {".conv_dw", ".bn2"}, {".conv_pwl", ".bn3"}};
static const UnitNames timm_last = {"conv_head", "bn2"};

static const Mobile mobilenet_v2 = {
    .stages = {{24, 2, 2, 3, 6},
               {32, 3, 2, 3, 6},
               {64, 4, 2, 3, 6},
               {96, 3, 1, 3, 6},
               {160, 3, 2, 3, 6},
               {320, 1, 1, 3, 6}},
    .activation = ACTIVATION_RELU6,
    .momentum = DEFAULT_MOMENTUM,
    .is_mobilenet = true,
    .stem = {"features.0.0", "features.0.1"},
    .first = {{"features.1.conv.0.0", "features.1.conv.0.1"},
              {"features.1.conv.1", "features.1.conv.2"}},
    .block = {{".conv.0.0", ".conv.0.1"}, {".conv.1.0", ".conv.1.1"}, {".conv.2", ".conv.3"}},
    .last = {"features.18.0", "features.18.1"},
};

static const Mobile mnasnet = {
    .stages = {{24, 3, 2, 3, 3},
               {40, 3, 2, 5, 3},
               {80, 3, 2, 5, 6},
               {96, 2, 1, 3, 6},
               {192, 4, 2, 5, 6},
               {320, 1, 1, 3, 6}},
    .activation = ACTIVATION_RELU,
    .momentum = 1 - 0.9997,
    .stem = {"layers.0", "layers.1"},
    .first = {{"layers.3", "layers.4"}, {"layers.6", "layers.7"}},
    .block = {{".layers.0", ".layers.1"}, {".layers.3", ".layers.4"}, {".layers.6", ".layers.7"}},
    .last = {"layers.14", "layers.15"},
};

static const Mobile *mobile_of(const ModelSettings *model)
{
    return model_family(model) == &mnasnet_family ? &mnasnet : &mobilenet_v2;
}

typedef struct MobileBuilder {
    Builder *builder;
    const Mobile *family;
    double width;
    Scope scope; /* that the next units are named within */
    Value *x;
} MobileBuilder;

/* `channels` times the width, rounded to a multiple of 8 that loses at most a tenth. */
static int64_t scale_channels(double width, int64_t channels)
{
    enum { MULTIPLE = 8 };
    double wanted = (double)channels * width;
    int64_t rounded = larger(MULTIPLE, (int64_t)(wanted + MULTIPLE / 2.0) / MULTIPLE * MULTIPLE);
    return (double)rounded < 0.9 * wanted ? rounded + MULTIPLE : rounded;
}

static void add_unit(MobileBuilder *network, UnitNames names, UnitNames timm_names, ConvUnit unit)
{
    Builder *builder = network->builder;
    unit.conv = scope_append(builder->graph->arena, network->scope, names[0], timm_names[0]);
    unit.norm = scope_append(builder->graph->arena, network->scope, names[1], timm_names[1]);
    network->x = conv_unit(builder, network->x, unit, network->family->momentum);
}

static ConvUnit pointwise(int64_t channels, Activation activation)
{
    return (ConvUnit){.channels = channels, .kernel = 1, .stride = 1, .activation = activation};
}

static ConvUnit depthwise(const MobileBuilder *network, int64_t channels, int kernel, int stride)
{
    return (ConvUnit){.channels = channels,
                      .kernel = kernel,
                      .stride = stride,
                      .depthwise = true,
                      .activation = network->family->activation};
}

static void add_stem(MobileBuilder *network)
{
    const Mobile *family = network->family;
    int64_t channels = scale_channels(network->width, STEM_CHANNELS);
    int64_t first = scale_channels(network->width, FIRST_CHANNELS);
    add_unit(network, family->stem, timm_stem,
             (ConvUnit){
                 .channels = channels, .kernel = 3, .stride = 2, .activation = family->activation});
    Value *input = network->x;
    add_unit(network, family->first[0], timm_first[0], depthwise(network, channels, 3, 1));
    add_unit(network, family->first[1], timm_first[1], pointwise(first, ACTIVATION_NONE));
    if (family->is_mobilenet && first == channels)
        network->x = convnet_residual(network->builder, (Scope){"features.1", "blocks.0.0"},
                                      network->x, input, ACTIVATION_NONE);
}

/* An inverted residual block: [h, w, c] -> [h, w, c * expansion] -> [h / stride, w / stride, c *
 * expansion] -> [h / stride, w / stride, channels]. */
static void add_block(MobileBuilder *network, const MobileStage *stage, int stride)
{
    const Mobile *family = network->family;
    Value *input = network->x;
    int64_t channels = scale_channels(network->width, stage->channels);
    int64_t hidden = shape_columns(input->shape) * stage->expansion;
    add_unit(network, family->block[0], timm_block[0], pointwise(hidden, family->activation));
    add_unit(network, family->block[1], timm_block[1],
             depthwise(network, hidden, stage->kernel, stride));
    add_unit(network, family->block[2], timm_block[2], pointwise(channels, ACTIVATION_NONE));
    if (stride == 1 && shape_columns(input->shape) == channels)
        network->x =
            convnet_residual(network->builder, network->scope, network->x, input, ACTIVATION_NONE);
}

static Scope block_scope(Arena *arena, const Mobile *family, int stage, int block)
{
    enum { FIRST_FEATURE = 2, FIRST_STACK = 8 };
    int feature = FIRST_FEATURE + block;
    for (int earlier = 0; earlier < stage; earlier++)
        feature += family->stages[earlier].blocks;
    return (Scope){family->is_mobilenet
                       ? arena_format(arena, "features.%d", feature)
                       : arena_format(arena, "layers.%d.%d", FIRST_STACK + stage, block),
                   arena_format(arena, "blocks.%d.%d", stage + 1, block)};
}

static int64_t last_channels(const Mobile *family, double width)
{
    return family->is_mobilenet ? larger(LAST_CHANNELS, scale_channels(width, LAST_CHANNELS))
                                : LAST_CHANNELS;
}

static bool build(ModelOutput *output, Builder *builder, const void *settings, Error *err)
{
    const MobileSettings *mobile = settings;
    const ModelSettings *model = builder->request->model;
    const Mobile *family = mobile_of(model);
    Arena *arena = builder->graph->arena;
    Value *x = convnet_input(builder, err);
    if (!x)
        return false;
    MobileBuilder network = {builder, family, mobile->width, {"", ""}, x};
    add_stem(&network); /* [samples, h / 2, w / 2, 16 * width] */
    for (int stage = 0; stage < STAGES; stage++) {
        for (int i = 0; network.x && i < family->stages[stage].blocks; i++) {
            network.scope = block_scope(arena, family, stage, i);
            add_block(&network, &family->stages[stage], i ? 1 : family->stages[stage].stride);
        }
    }
    int64_t last = last_channels(family, network.width);
    network.scope = (Scope){"", ""};
    add_unit(&network, family->last, timm_last, pointwise(last, family->activation));

    /* MNASNet's is PyTorch's kaiming_uniform_ with mode="fan_out" and a gain of 1. */
    Initializer head = {.spread = 0.01, .is_normal = true};
    if (!family->is_mobilenet)
        head = (Initializer){.spread = sqrt(3 / (double)model->classes)};
    output->values = convnet_head(builder, network.x, mobile->dropout, &head);
    return true;
}

/* The channels that a file has after the stem, the first block, each stage and the last unit. */
typedef struct MobileChannels {
    int64_t stem, first, stages[STAGES], last;
} MobileChannels;

static int64_t stored_channels(Arena *arena, const Safetensors *stored, Scope scope,
                               UnitNames names, UnitNames timm_names)
{
    const char *name = arena_format(arena, "%s%s.weight", scope.name, names[0]);
    const char *timm_name = arena_format(arena, "%s%s.weight", scope.mapped_name, timm_names[0]);
    return larger(safetensors_extent(stored, name, 0), safetensors_extent(stored, timm_name, 0));
}

static MobileChannels read_channels(const Mobile *family, const Safetensors *stored)
{
    ScratchArena arena = {0};
    Scope top = {"", ""};
    MobileChannels found = {
        .stem = stored_channels(&arena, stored, top, family->stem, timm_stem),
        .first = stored_channels(&arena, stored, top, family->first[1], timm_first[1]),
        .last = stored_channels(&arena, stored, top, family->last, timm_last),
    };
    for (int stage = 0; stage < STAGES; stage++) {
        Scope scope = block_scope(&arena, family, stage, family->stages[stage].blocks - 1);
        found.stages[stage] =
            stored_channels(&arena, stored, scope, family->block[2], timm_block[2]);
    }
    return found;
}

static bool has_width(const Mobile *family, const MobileChannels *found, double width)
{
    for (int stage = 0; stage < STAGES; stage++)
        if (found->stages[stage] != scale_channels(width, family->stages[stage].channels))
            return false;
    return found->stem == scale_channels(width, STEM_CHANNELS) &&
           found->first == scale_channels(width, FIRST_CHANNELS) &&
           found->last == last_channels(family, width);
}

/* Nearby widths give the same tensors: the stated one is kept if it does, and else the roundest. */
static bool find_width(double *width, const Mobile *family, const Safetensors *stored)
{
    static const int denominators[] = {20, 100, 1000};
    MobileChannels found = read_channels(family, stored);
    if (*width > 0 && has_width(family, &found, *width))
        return true;
    for (int i = 0; i < COUNT_OF(denominators); i++) {
        for (int parts = 1; parts <= MAX_WIDTH_FACTOR * denominators[i]; parts++) {
            *width = (double)parts / denominators[i];
            if (has_width(family, &found, *width))
                return true;
        }
    }
    return false;
}

static bool recognize(bool *found, ModelSettings *model, const Safetensors *stored, Error *err)
{
    (void)err;
    MobileSettings *mobile = (void *)model->own;
    *found = find_width(&mobile->width, mobile_of(model), stored);
    return true;
}

static const char *describe(Arena *arena, const ModelSettings *model)
{
    const MobileSettings *mobile = (const void *)model->own;
    return arena_format(arena, "a %s of width %g", model_types[model->type], mobile->width);
}

// clang-format off
#define WIDTH(factor) &(const MobileSettings){.width = (factor)}
#define COMMON_FIXED_KEYS {"pad_type", "[\"\"]"}, {"bn_eps", "[1e-5]"}, {"stem_kernel_size", "[3]"}
// clang-format on

static const TimmModel mobilenet_v2_models[] = {
    {"mobilenetv2_035", WIDTH(0.35)}, {"mobilenetv2_050", WIDTH(0.5)},
    {"mobilenetv2_075", WIDTH(0.75)}, {"mobilenetv2_100", WIDTH(1)},
    {"mobilenetv2_140", WIDTH(1.4)},  {0},
};

static const TimmFamily mobilenet_v2_timm = {
    .models = mobilenet_v2_models,
    .fixed = (const FixedKey[]){{"act_layer", "[\"relu6\"]"}, COMMON_FIXED_KEYS, {0}},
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
    .fixed = (const FixedKey[]){{"act_layer", "[\"relu\"]"}, COMMON_FIXED_KEYS, {0}},
    .shape_keys = "width",
    .first_conv = {"layers.0", "conv_stem"},
    .head = {"classifier.1", "classifier"},
    .recognize = recognize,
    .describe = describe,
};

const Family mnasnet_family = {
    FAMILY_FIELDS(fields),
    CONVNET_FAMILY("model: {type: mnasnet, width: 0.1}\noptimizer: sgd\n"),
    .build = build,
    .timm = &mnasnet_timm,
};
