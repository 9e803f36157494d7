/* ResNet (He et al., 2015), with a bottleneck's stride on its 3x3 convolution. With groups in that
 * convolution it is ResNeXt (Xie et al., 2016), and with more channels there a wide ResNet. */
#include "model/families/convnet.h"
#include "model/operators/operators.h"

#include <inttypes.h>
#include <string.h>

enum { STAGES = 4, STEM_CHANNELS = 64, BOTTLENECK_EXPANSION = 4 };
enum { PLAIN_BASE_WIDTH = 64, MAX_BASE_WIDTH = 1024, MAX_CARDINALITY = 256 };

enum { DEPTH_18, DEPTH_34, DEPTH_50, DEPTH_101, DEPTH_152 };
enum { STEM_IMAGENET, STEM_SMALL };

typedef struct Resnet {
    Choice depth;
    Choice stem;
    int64_t cardinality;
    int64_t base_width;
} Resnet;

static const char *const depths[] = {"18", "34", "50", "101", "152", NULL};
static const char *const stems[] = {"imagenet", "small", NULL};

static const Field fields[] = {
    {FIELD(Resnet, depth), .default_text = "18", .choices = depths,
     .help = "The number of layers."},
    {FIELD(Resnet, stem), .default_text = "imagenet", .choices = stems,
     .help = "imagenet is a 7x7 convolution and a max-pool, each with stride 2. small, for images "
             "such as CIFAR's, is a 3x3 convolution with stride 1."},
    {FIELD(Resnet, cardinality), .default_text = "1", .min = {CLOSED, 1},
     .max = {CLOSED, MAX_CARDINALITY}, .known_as = "groups",
     .help =
         "The groups of a bottleneck's 3x3 convolution, from depth 50 on. ResNeXt 32x4d has 32."},
    {FIELD(Resnet, base_width), .default_text = "64", .min = {CLOSED, 1},
     .max = {CLOSED, MAX_BASE_WIDTH}, .known_as = "width_per_group",
     .help = "The channels of each such group in the first stage: 4 in ResNeXt 32x4d, and 128 in a "
             "wide ResNet."},
};

static const int blocks_of_depth[][STAGES] = {
    [DEPTH_18] = {2, 2, 2, 2},   [DEPTH_34] = {3, 4, 6, 3},   [DEPTH_50] = {3, 4, 6, 3},
    [DEPTH_101] = {3, 4, 23, 3}, [DEPTH_152] = {3, 8, 36, 3},
};

static bool has_bottlenecks(const Resnet *resnet)
{
    return resnet->depth >= DEPTH_50;
}

static bool is_plain(const Resnet *resnet)
{
    return resnet->cardinality == 1 && resnet->base_width == PLAIN_BASE_WIDTH;
}

static int total_blocks(const Resnet *resnet)
{
    const int *blocks = blocks_of_depth[resnet->depth];
    return blocks[0] + blocks[1] + blocks[2] + blocks[3];
}

/* timm's names are torchvision's. */
static Value *unit(Builder *builder, Value *x, Scope block, const char *conv, const char *norm,
                   ConvUnit shape)
{
    shape.conv = scope_append(builder->graph->arena, block, conv, conv);
    shape.norm = scope_append(builder->graph->arena, block, norm, norm);
    return conv_unit(builder, x, shape, DEFAULT_MOMENTUM);
}

#define UNIT(out, size, step, f)                                                 \
    (ConvUnit)                                                                   \
    {                                                                            \
        .channels = (out), .kernel = (size), .stride = (step), .activation = (f) \
    }

typedef struct ResnetBlock {
    Scope scope;
    int stage;
    int stride;
    int index; /* among all the blocks */
} ResnetBlock;

/* Each stage doubles the channels. x: [samples, h, w, inputs] -> [samples, h / stride, w / stride,
 * 64 << stage], and four times the channels after a bottleneck. */
static Value *block(Builder *builder, const Resnet *resnet, Value *x, ResnetBlock place)
{
    Scope scope = place.scope;
    int stride = place.stride;
    int64_t channels = (int64_t)STEM_CHANNELS << place.stage;
    Value *y;
    if (has_bottlenecks(resnet)) {
        channels *= BOTTLENECK_EXPANSION;
        int64_t inner = (resnet->base_width * resnet->cardinality) << place.stage;
        ConvUnit grouped = UNIT(inner, 3, stride, ACTIVATION_RELU);
        grouped.groups = resnet->cardinality;
        y = unit(builder, x, scope, ".conv1", ".bn1", UNIT(inner, 1, 1, ACTIVATION_RELU));
        y = unit(builder, y, scope, ".conv2", ".bn2", grouped);
        y = unit(builder, y, scope, ".conv3", ".bn3", UNIT(channels, 1, 1, ACTIVATION_NONE));
    } else {
        y = unit(builder, x, scope, ".conv1", ".bn1", UNIT(channels, 3, stride, ACTIVATION_RELU));
        y = unit(builder, y, scope, ".conv2", ".bn2", UNIT(channels, 3, 1, ACTIVATION_NONE));
    }
    y = builder_drop_path(builder, y, place.index, total_blocks(resnet));
    if (y && (stride != 1 || shape_columns(x->shape) != channels))
        x = unit(builder, x, scope, ".downsample.0", ".downsample.1",
                 UNIT(channels, 1, stride, ACTIVATION_NONE));
    return convnet_residual(builder, scope, y, x, ACTIVATION_RELU);
}

static Value *stem(Builder *builder, const Resnet *resnet, Value *x)
{
    bool is_small = resnet->stem == STEM_SMALL;
    x = unit(builder, x, (Scope){"", ""}, "conv1", "bn1",
             UNIT(STEM_CHANNELS, is_small ? 3 : 7, is_small ? 1 : 2, ACTIVATION_RELU));
    if (is_small || !x)
        return x;
    builder_enter(builder, (Scope){"maxpool", "maxpool"});
    x = graph_max_pool(builder->graph, x, (Window){{3, 3}, {2, 2}, {1, 1}});
    builder_summarize(builder, "max_pool", x);
    return x;
}

static bool build(ModelOutput *output, Builder *builder, const void *settings, Error *err)
{
    const Resnet *resnet = settings;
    if (!has_bottlenecks(resnet) && !is_plain(resnet))
        return settings_refuse(
            err, &builder->request->model->origin,
            resnet->cardinality == 1 ? "base_width" : "cardinality",
            "it is for bottlenecks, and a ResNet-%s has none; use a depth of 50, "
            "101 or 152",
            depths[resnet->depth]);
    Value *x = convnet_input(builder, err);
    if (!x)
        return false;
    builder_begin_block(builder);
    x = stem(builder, resnet, x); /* [samples, h / 4, w / 4, 64] with the ImageNet stem */
    builder_end_block(builder);
    int index = 0;
    for (int stage = 0; stage < STAGES; stage++) {
        for (int i = 0; i < blocks_of_depth[resnet->depth][stage]; i++) {
            const char *name = arena_format(builder->graph->arena, "layer%d.%d", stage + 1, i);
            ResnetBlock place = {{name, name}, stage, stage && !i ? 2 : 1, index++};
            builder_begin_block(builder);
            x = block(builder, resnet, x, place);
            builder_end_block(builder);
        }
    }
    output->values = convnet_head(builder, x, 0, NULL);
    return true;
}

static bool recognize_depth(Resnet *resnet, const Safetensors *stored, Error *err)
{
    int blocks[STAGES];
    for (int stage = 0; stage < STAGES; stage++) {
        ShortText layer = short_text("layer%d", stage + 1);
        blocks[stage] = (int)convnet_count_blocks(stored, layer.text, "conv1.weight");
    }
    bool has_conv3 = safetensors_extent(stored, "layer1.0.conv3.weight", 0);
    for (resnet->depth = 0; resnet->depth < COUNT_OF(blocks_of_depth); resnet->depth++)
        if (has_conv3 == has_bottlenecks(resnet) &&
            memcmp(blocks, blocks_of_depth[resnet->depth], sizeof blocks) == 0)
            return true;
    return refuse(err,
                  "it holds a ResNet whose stages have %d, %d, %d and %d %s blocks; use weights of "
                  "a ResNet-18, 34, 50, 101 or 152",
                  blocks[0], blocks[1], blocks[2], blocks[3], has_conv3 ? "bottleneck" : "basic");
}

/* Where the tensor fits no such ResNet, the sizes stay plain, and reading it says so. */
static void recognize_groups(Resnet *resnet, const Safetensors *stored)
{
    int64_t channels = safetensors_extent(stored, "layer1.0.conv2.weight", 0);
    int64_t per_group = safetensors_extent(stored, "layer1.0.conv2.weight", 1);
    bool fits = has_bottlenecks(resnet) && per_group > 0 && per_group <= MAX_BASE_WIDTH &&
                channels >= per_group && channels / per_group <= MAX_CARDINALITY;
    resnet->cardinality = fits ? channels / per_group : 1;
    resnet->base_width = fits ? per_group : PLAIN_BASE_WIDTH;
}

static bool recognize(bool *found, ModelSettings *model, const Safetensors *stored, Error *err)
{
    Resnet *resnet = (void *)model->own;
    *found = safetensors_extent(stored, "layer1.0.conv1.weight", 0) &&
             safetensors_extent(stored, "conv1.weight", 0);
    if (!*found)
        return true;
    resnet->stem = safetensors_extent(stored, "conv1.weight", 2) == 3 ? STEM_SMALL : STEM_IMAGENET;
    if (!recognize_depth(resnet, stored, err))
        return false;
    recognize_groups(resnet, stored);
    return true;
}

static const char *describe(Arena *arena, const ModelSettings *model)
{
    const Resnet *resnet = (const void *)model->own;
    const char *depth = depths[resnet->depth];
    const char *small = resnet->stem == STEM_SMALL ? " with the small stem" : "";
    if (is_plain(resnet))
        return arena_format(arena, "a ResNet-%s%s", depth, small);
    if (resnet->cardinality == 1)
        return arena_format(arena, "a ResNet-%s of base width %" PRId64 "%s", depth,
                            resnet->base_width, small);
    return arena_format(arena, "a ResNeXt-%s %" PRId64 "x%" PRId64 "d%s", depth,
                        resnet->cardinality, resnet->base_width, small);
}

static const char *export_note(const void *settings)
{
    if (((const Resnet *)settings)->stem != STEM_SMALL)
        return NULL;
    return "the stem is small, so make conv1 a 3x3 convolution with stride 1 and padding 1, and "
           "maxpool an Identity";
}

#define SIZE(layers, groups, width)                  \
    .settings = &(const Resnet)                      \
    {                                                \
        DEPTH_##layers, STEM_IMAGENET, groups, width \
    }

static const TimmModel timm_models[] = {
    {"resnet18", SIZE(18, 1, 64)},
    {"resnet34", SIZE(34, 1, 64)},
    {"resnet50", SIZE(50, 1, 64)},
    {"resnet50_gn", SIZE(50, 1, 64), .has_group_norm = true},
    {"resnet101", SIZE(101, 1, 64)},
    {"resnet152", SIZE(152, 1, 64)},
    {"wide_resnet50_2", SIZE(50, 1, 128)},
    {"wide_resnet101_2", SIZE(101, 1, 128)},
    {"resnext50_32x4d", SIZE(50, 32, 4)},
    {"resnext101_32x4d", SIZE(101, 32, 4)},
    {"resnext101_32x8d", SIZE(101, 32, 8)},
    {"resnext101_32x16d", SIZE(101, 32, 16)},
    {"resnext101_32x32d", SIZE(101, 32, 32)},
    {"resnext101_64x4d", SIZE(101, 64, 4)},
    {0},
};

static const FixedKey timm_fixed[] = {
    {"act_layer", "[\"relu\"]"},
    {"norm_layer", "[\"batchnorm2d\", \"batchnorm\", \"groupnorm\"]"},
    {"stem_width", "[64]"},
    {"stem_type", "[\"\"]"},
    {"replace_stem_pool", "[false]"},
    {"block_reduce_first", "[1]"},
    {"down_kernel_size", "[1]"},
    {"avg_down", "[false]"},
    {"channels", "[[64, 128, 256, 512]]"},
    {"block_args", "[{}]"},
    {0},
};

static const TimmFamily timm = {
    .models = timm_models,
    .fixed = timm_fixed,
    .shape_keys = "depth stem cardinality base_width",
    .size_args = "cardinality base_width",
    .first_conv = {"conv1", "conv1"},
    .head = {"fc", "fc"},
    .recognize = recognize,
    .describe = describe,
    .export_note = export_note,
};

static const Rename renames[] = {
    {"^conv1", "resnet.embedder.embedder.convolution"},
    {"^bn1", "resnet.embedder.embedder.normalization"},
    {"^maxpool", "resnet.embedder.pooler"},
    {"^layer1", "resnet.encoder.stages.0.layers"},
    {"^layer2", "resnet.encoder.stages.1.layers"},
    {"^layer3", "resnet.encoder.stages.2.layers"},
    {"^layer4", "resnet.encoder.stages.3.layers"},
    {"conv1", "layer.0.convolution"},
    {"bn1", "layer.0.normalization"},
    {"conv2", "layer.1.convolution"},
    {"bn2", "layer.1.normalization"},
    {"conv3", "layer.2.convolution"},
    {"bn3", "layer.2.normalization"},
    {"downsample.0", "shortcut.convolution"},
    {"downsample.1", "shortcut.normalization"},
    {"^fc", "classifier.1"},
    {0},
};

#define BASIC(depths) \
    "{\"layer_type\": \"basic\", \"hidden_sizes\": [64, 128, 256, 512], \"depths\": " depths "}"
#define BOTTLENECK(depths)                                                        \
    "{\"layer_type\": \"bottleneck\", \"hidden_sizes\": [256, 512, 1024, 2048], " \
    "\"depths\": " depths "}"

static const ConfigVariant variants[] = {
    {"resnet18", BASIC("[2, 2, 2, 2]")},        {"resnet34", BASIC("[3, 4, 6, 3]")},
    {"resnet50", BOTTLENECK("[3, 4, 6, 3]")},   {"resnet101", BOTTLENECK("[3, 4, 23, 3]")},
    {"resnet152", BOTTLENECK("[3, 8, 36, 3]")}, {0},
};

static const FixedKey transformers_fixed[] = {
    {"embedding_size", "64"},
    {"hidden_act", "\"relu\""},
    {"downsample_in_first_stage", "false"},
    {"downsample_in_bottleneck", "false"},
    {0},
};

static const TransformersImageFamily transformers = {
    .architecture = "ResNetForImageClassification",
    .prefix = "resnet.",
    .renames = renames,
    .variants = variants,
    .defaults = BOTTLENECK("[3, 4, 6, 3]"),
    .fixed = transformers_fixed,
    .processor = "ConvNextImageProcessor",
};

const Family resnet_family = {
    FAMILY_FIELDS(fields),
    /* Frozen conv weights spare most of the work, and their inputs still need gradients. */
    CONVNET_FAMILY("model: {type: resnet, freeze: ['layer[234].*.conv*']}\n"
                   "optimizer: {type: sgd, momentum: 0.9, nesterov: true, weight_decay: 0.1}\n"),
    .has_batch_norm = true,
    .build = build,
    .timm = &timm,
    .transformers_image = &transformers,
};
