/* MobileNetV2 (Sandler et al., 2018) and MNASNet-B1 (Tan et al., 2018): a stem, a depthwise block
 * without expansion, stages of inverted residual blocks, and a wide 1x1 convolution. They differ in
 * their tables, and torchvision names them differently. */
#include "model/families/convnet.h"

#include <math.h>

enum { STEM_CHANNELS = 32, FIRST_CHANNELS = 16, LAST_CHANNELS = 1280, STAGES = 6 };

typedef struct MobileStage {
    int channels, blocks, stride, kernel, expansion;
} MobileStage;

/* The names of a unit's convolution and norm. */
typedef const char *const Names[2];

typedef struct Mobile {
    MobileStage stages[STAGES];
    Activation activation;
    double momentum;
    bool is_mobilenet;
    Initializer (*head_start)(Shape matrix);
    Names stem, first[2], block[3], last;
} Mobile;

static const Names timm_stem = {"conv_stem", "bn1"};
static const Names timm_first[] = {{"blocks.0.0.conv_dw", "blocks.0.0.bn1"},
                                   {"blocks.0.0.conv_pw", "blocks.0.0.bn2"}};
static const Names timm_block[] = {
    {".conv_pw", ".bn1"}, {".conv_dw", ".bn2"}, {".conv_pwl", ".bn3"}};
static const Names timm_last = {"conv_head", "bn2"};

static Initializer small_normal(Shape matrix)
{
    (void)matrix;
    return (Initializer){.spread = 0.01, .is_normal = true};
}

/* PyTorch's kaiming_uniform_ with mode="fan_out" and a gain of 1. */
static Initializer fan_out_uniform(Shape matrix)
{
    return (Initializer){.spread = sqrt(3 / (double)matrix.dims[0])};
}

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
    .head_start = small_normal,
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
    .head_start = fan_out_uniform,
    .stem = {"layers.0", "layers.1"},
    .first = {{"layers.3", "layers.4"}, {"layers.6", "layers.7"}},
    .block = {{".layers.0", ".layers.1"}, {".layers.3", ".layers.4"}, {".layers.6", ".layers.7"}},
    .last = {"layers.14", "layers.15"},
};

typedef struct Network {
    Builder *builder;
    const Mobile *family;
    double width;
    Scope scope; /* that the next units are named within */
    Value *x;
} Network;

static void add_unit(Network *network, Names names, Names aliases, ConvUnit unit)
{
    Builder *builder = network->builder;
    unit.conv = family_scope(builder, network->scope, names[0], aliases[0]);
    unit.norm = family_scope(builder, network->scope, names[1], aliases[1]);
    network->x = family_unit(builder, network->x, unit, network->family->momentum);
}

static ConvUnit pointwise(int64_t channels, Activation activation)
{
    return (ConvUnit){.channels = channels, .kernel = 1, .stride = 1, .activation = activation};
}

static ConvUnit depthwise(const Network *network, int64_t channels, int kernel, int stride)
{
    return (ConvUnit){.channels = channels,
                      .kernel = kernel,
                      .stride = stride,
                      .depthwise = true,
                      .activation = network->family->activation};
}

static void add_stem(Network *network)
{
    const Mobile *family = network->family;
    int64_t channels = family_scaled(network->width, STEM_CHANNELS);
    int64_t first = family_scaled(network->width, FIRST_CHANNELS);
    add_unit(network, family->stem, timm_stem,
             (ConvUnit){
                 .channels = channels, .kernel = 3, .stride = 2, .activation = family->activation});
    Value *input = network->x;
    add_unit(network, family->first[0], timm_first[0], depthwise(network, channels, 3, 1));
    add_unit(network, family->first[1], timm_first[1], pointwise(first, ACTIVATION_NONE));
    if (family->is_mobilenet && first == channels)
        network->x = family_join(network->builder, (Scope){"features.1", "blocks.0.0"}, network->x,
                                 input, ACTIVATION_NONE);
}

static void add_block(Network *network, const MobileStage *stage, int stride)
{
    const Mobile *family = network->family;
    Value *input = network->x;
    int64_t channels = family_scaled(network->width, stage->channels);
    int64_t hidden = shape_columns(input->shape) * stage->expansion;
    add_unit(network, family->block[0], timm_block[0], pointwise(hidden, family->activation));
    add_unit(network, family->block[1], timm_block[1],
             depthwise(network, hidden, stage->kernel, stride));
    add_unit(network, family->block[2], timm_block[2], pointwise(channels, ACTIVATION_NONE));
    if (stride == 1 && shape_columns(input->shape) == channels)
        network->x =
            family_join(network->builder, network->scope, network->x, input, ACTIVATION_NONE);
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
    return family->is_mobilenet ? larger(LAST_CHANNELS, family_scaled(width, LAST_CHANNELS))
                                : LAST_CHANNELS;
}

static Value *build(Builder *builder, Value *x, const Mobile *family)
{
    Arena *arena = builder->graph->arena;
    builder->starts = (Starts){family_filter_start, family->head_start, .zero_bias = true};
    Network network = {builder, family, builder->request->model->width, {"", ""}, x};
    add_stem(&network);
    for (int stage = 0; stage < STAGES; stage++) {
        for (int i = 0; network.x && i < family->stages[stage].blocks; i++) {
            network.scope = block_scope(arena, family, stage, i);
            add_block(&network, &family->stages[stage], i ? 1 : family->stages[stage].stride);
        }
    }
    int64_t last = last_channels(family, network.width);
    network.scope = (Scope){"", ""};
    add_unit(&network, family->last, timm_last, pointwise(last, family->activation));
    return family_head(builder, network.x, (Scope){"classifier.1", "classifier"});
}

static bool build_mobilenet_v2(Features *features, Builder *builder, Error *err)
{
    Value *x = builder_normalized_input(builder, err);
    if (!x)
        return false;
    features->values = build(builder, x, &mobilenet_v2);
    return true;
}

static bool build_mnasnet(Features *features, Builder *builder, Error *err)
{
    Value *x = builder_normalized_input(builder, err);
    if (!x)
        return false;
    features->values = build(builder, x, &mnasnet);
    return true;
}

/* The channels that a file has after the stem, the first block, each stage and the last unit. */
typedef struct MobileChannels {
    int64_t stem, first, stages[STAGES], last;
} MobileChannels;

static int64_t stored_channels(Arena *arena, const Safetensors *stored, Scope scope, Names names,
                               Names aliases)
{
    const char *name = arena_format(arena, "%s%s.weight", scope.name, names[0]);
    const char *alias = arena_format(arena, "%s%s.weight", scope.alias, aliases[0]);
    return larger(safetensors_extent(stored, name, 0), safetensors_extent(stored, alias, 0));
}

static MobileChannels read_channels(const Mobile *family, const Safetensors *stored)
{
    Arena arena = {0};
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
    arena_free(&arena);
    return found;
}

static bool has_width(const Mobile *family, const MobileChannels *found, double width)
{
    for (int stage = 0; stage < STAGES; stage++)
        if (found->stages[stage] != family_scaled(width, family->stages[stage].channels))
            return false;
    return found->stem == family_scaled(width, STEM_CHANNELS) &&
           found->first == family_scaled(width, FIRST_CHANNELS) &&
           found->last == last_channels(family, width);
}

double mobile_find_width(Choice type, const Safetensors *stored, double preferred)
{
    static const int denominators[] = {20, 100, 1000};
    const Mobile *family = type == MODEL_MOBILENET_V2 ? &mobilenet_v2 : &mnasnet;
    MobileChannels found = read_channels(family, stored);
    if (preferred > 0 && has_width(family, &found, preferred))
        return preferred;
    for (int i = 0; i < COUNT_OF(denominators); i++)
        for (int parts = 1; parts <= MAX_WIDTH_FACTOR * denominators[i]; parts++)
            if (has_width(family, &found, (double)parts / denominators[i]))
                return (double)parts / denominators[i];
    return 0;
}

const Family mobilenet_v2_family = {
    .input = INPUT_IMAGES, .usual_task = "classification", .build = build_mobilenet_v2};

const Family mnasnet_family = {
    .input = INPUT_IMAGES, .usual_task = "classification", .build = build_mnasnet};
