/* ResNet (He et al., 2015), with a bottleneck's stride on its 3x3 convolution. */
#include "model/families/convnet.h"
#include "model/operators/operators.h"

#include <string.h>

enum { STAGES = 4, STEM_CHANNELS = 64, BOTTLENECK_EXPANSION = 4 };

enum { DEPTH_18, DEPTH_34, DEPTH_50 };
enum { STEM_IMAGENET, STEM_SMALL };

typedef struct Resnet {
    Choice depth;
    Choice stem;
} Resnet;

static const char *const depths[] = {"18", "34", "50", NULL};
static const char *const stems[] = {"imagenet", "small", NULL};

static const Field fields[] = {
    {FIELD(Resnet, depth), .default_text = "18", .choices = depths,
     .help = "The number of layers."},
    {FIELD(Resnet, stem), .default_text = "imagenet", .choices = stems,
     .help = "imagenet is a 7x7 convolution and a max-pool, each with stride 2. small, for images "
             "such as CIFAR's, is a 3x3 convolution with stride 1."},
};

static const int blocks_of_depth[][STAGES] = {
    [DEPTH_18] = {2, 2, 2, 2}, [DEPTH_34] = {3, 4, 6, 3}, [DEPTH_50] = {3, 4, 6, 3}};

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

/* x: [samples, h, w, inputs] -> [samples, h / stride, w / stride, channels] */
static Value *block(Builder *builder, const Resnet *resnet, Value *x, Scope scope, int64_t planes,
                    int stride)
{
    Value *y;
    int64_t channels = planes;
    if (resnet->depth == DEPTH_50) {
        channels *= BOTTLENECK_EXPANSION;
        y = unit(builder, x, scope, ".conv1", ".bn1", UNIT(planes, 1, 1, ACTIVATION_RELU));
        y = unit(builder, y, scope, ".conv2", ".bn2", UNIT(planes, 3, stride, ACTIVATION_RELU));
        y = unit(builder, y, scope, ".conv3", ".bn3", UNIT(channels, 1, 1, ACTIVATION_NONE));
    } else {
        y = unit(builder, x, scope, ".conv1", ".bn1", UNIT(planes, 3, stride, ACTIVATION_RELU));
        y = unit(builder, y, scope, ".conv2", ".bn2", UNIT(planes, 3, 1, ACTIVATION_NONE));
    }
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
    Value *x = convnet_input(builder, err);
    if (!x)
        return false;
    x = stem(builder, resnet, x); /* [samples, h / 4, w / 4, 64] with the ImageNet stem */
    for (int stage = 0; stage < STAGES; stage++) {
        for (int i = 0; i < blocks_of_depth[resnet->depth][stage]; i++) {
            const char *name = arena_format(builder->graph->arena, "layer%d.%d", stage + 1, i);
            x = block(builder, resnet, x, (Scope){name, name}, (int64_t)STEM_CHANNELS << stage,
                      stage && !i ? 2 : 1);
        }
    }
    output->values = convnet_head(builder, x, 0, NULL);
    return true;
}

static int count_blocks(const Safetensors *stored, int stage)
{
    for (int count = 0;; count++) {
        ShortText name = short_text("layer%d.%d.conv1.weight", stage + 1, count);
        if (!safetensors_extent(stored, name.text, 0))
            return count;
    }
}

static bool recognize(bool *found, ModelSettings *model, const Safetensors *stored, Error *err)
{
    Resnet *resnet = (void *)model->own;
    *found = safetensors_extent(stored, "layer1.0.conv1.weight", 0) &&
             safetensors_extent(stored, "conv1.weight", 0);
    if (!*found)
        return true;
    resnet->stem = safetensors_extent(stored, "conv1.weight", 2) == 3 ? STEM_SMALL : STEM_IMAGENET;
    int blocks[STAGES];
    for (int stage = 0; stage < STAGES; stage++)
        blocks[stage] = count_blocks(stored, stage);
    bool has_bottlenecks = safetensors_extent(stored, "layer1.0.conv3.weight", 0);
    for (resnet->depth = 0; resnet->depth < COUNT_OF(blocks_of_depth); resnet->depth++)
        if (has_bottlenecks == (resnet->depth == DEPTH_50) &&
            memcmp(blocks, blocks_of_depth[resnet->depth], sizeof blocks) == 0)
            return true;
    return refuse(err,
                  "it holds a ResNet whose stages have %d, %d, %d and %d %s blocks; use weights of "
                  "a ResNet-18, 34 or 50",
                  blocks[0], blocks[1], blocks[2], blocks[3],
                  has_bottlenecks ? "bottleneck" : "basic");
}

static const char *describe(Arena *arena, const ModelSettings *model)
{
    const Resnet *resnet = (const void *)model->own;
    return arena_format(arena, "a ResNet-%s%s", depths[resnet->depth],
                        resnet->stem == STEM_SMALL ? " with the small stem" : "");
}

static const char *export_note(const void *settings)
{
    if (((const Resnet *)settings)->stem != STEM_SMALL)
        return NULL;
    return "the stem is small, so make conv1 a 3x3 convolution with stride 1 and padding 1, and "
           "maxpool an Identity";
}

static const TimmModel timm_models[] = {
    {"resnet18", &(const Resnet){.depth = DEPTH_18}},
    {"resnet34", &(const Resnet){.depth = DEPTH_34}},
    {"resnet50", &(const Resnet){.depth = DEPTH_50}},
    {0},
};

static const FixedKey timm_fixed[] = {
    {"act_layer", "[\"relu\"]"},   {"cardinality", "[1]"},
    {"base_width", "[64]"},        {"stem_width", "[64]"},
    {"stem_type", "[\"\"]"},       {"replace_stem_pool", "[false]"},
    {"block_reduce_first", "[1]"}, {"down_kernel_size", "[1]"},
    {"avg_down", "[false]"},       {"channels", "[[64, 128, 256, 512]]"},
    {"block_args", "[{}]"},        {0},
};

static const TimmFamily timm = {
    .models = timm_models,
    .fixed = timm_fixed,
    .shape_keys = "depth stem",
    .first_conv = {"conv1", "conv1"},
    .head = {"fc", "fc"},
    .recognize = recognize,
    .describe = describe,
    .export_note = export_note,
};

const Family resnet_family = {
    FAMILY_FIELDS(fields),
    /* Frozen conv weights spare most of the work, and their inputs still need gradients. */
    CONVNET_FAMILY("model: {type: resnet, freeze: ['layer[234].*.conv*']}\n"
                   "optimizer: {type: sgd, momentum: 0.9, nesterov: true, weight_decay: 0.1}\n"),
    .build = build,
    .timm = &timm,
};
