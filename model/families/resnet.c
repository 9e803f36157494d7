/* ResNet (He et al., 2015), with a bottleneck's stride on its 3x3 convolution. */
#include "model/families/convnet.h"
#include "model/operators/operators.h"

#include <string.h>

enum { STAGES = 4, STEM_CHANNELS = 64, BOTTLENECK_EXPANSION = 4 };

static const int blocks_of_depth[][STAGES] = {
    [DEPTH_18] = {2, 2, 2, 2}, [DEPTH_34] = {3, 4, 6, 3}, [DEPTH_50] = {3, 4, 6, 3}};

/* timm's names are torchvision's. */
static Value *unit(Builder *builder, Value *x, Scope block, const char *conv, const char *norm,
                   ConvUnit shape)
{
    shape.conv = family_scope(builder, block, conv, conv);
    shape.norm = family_scope(builder, block, norm, norm);
    return family_unit(builder, x, shape, DEFAULT_MOMENTUM);
}

#define UNIT(out, size, step, f)                                                 \
    (ConvUnit)                                                                   \
    {                                                                            \
        .channels = (out), .kernel = (size), .stride = (step), .activation = (f) \
    }

static Value *block(Builder *builder, Value *x, Scope scope, int64_t planes, int stride)
{
    Value *y;
    int64_t channels = planes;
    if (builder->request->model->depth == DEPTH_50) {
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
    return family_join(builder, scope, y, x, ACTIVATION_RELU);
}

static Value *stem(Builder *builder, Value *x)
{
    bool is_small = builder->request->model->stem == STEM_SMALL;
    x = unit(builder, x, (Scope){"", ""}, "conv1", "bn1",
             UNIT(STEM_CHANNELS, is_small ? 3 : 7, is_small ? 1 : 2, ACTIVATION_RELU));
    if (is_small || !x)
        return x;
    builder_enter(builder, (Scope){"maxpool", "maxpool"});
    x = graph_max_pool(builder->graph, x, (Window){{3, 3}, {2, 2}, {1, 1}});
    builder_summarize(builder, "max_pool", x);
    return x;
}

static bool build(Features *features, Builder *builder, Error *err)
{
    Value *x = builder_normalized_input(builder, err);
    if (!x)
        return false;
    builder->starts.filter = family_filter_start;
    x = stem(builder, x);
    for (int stage = 0; stage < STAGES; stage++) {
        for (int i = 0; i < blocks_of_depth[builder->request->model->depth][stage]; i++) {
            const char *name = arena_format(builder->graph->arena, "layer%d.%d", stage + 1, i);
            x = block(builder, x, (Scope){name, name}, (int64_t)STEM_CHANNELS << stage,
                      stage && !i ? 2 : 1);
        }
    }
    features->values = family_head(builder, x, (Scope){"fc", "fc"});
    return true;
}

static int count_blocks(const Safetensors *stored, int stage)
{
    for (int count = 0;; count++) {
        ShortText name;
        snprintf(name.text, sizeof name.text, "layer%d.%d.conv1.weight", stage + 1, count);
        if (!safetensors_extent(stored, name.text, 0))
            return count;
    }
}

bool resnet_find_depth(Choice *depth, const Safetensors *stored, Error *err)
{
    int blocks[STAGES];
    for (int stage = 0; stage < STAGES; stage++)
        blocks[stage] = count_blocks(stored, stage);
    bool has_bottlenecks = safetensors_extent(stored, "layer1.0.conv3.weight", 0);
    for (*depth = 0; *depth < COUNT_OF(blocks_of_depth); ++*depth)
        if (has_bottlenecks == (*depth == DEPTH_50) &&
            memcmp(blocks, blocks_of_depth[*depth], sizeof blocks) == 0)
            return true;
    return refuse(err,
                  "it holds a ResNet whose stages have %d, %d, %d and %d %s blocks; use weights of "
                  "a ResNet-18, 34 or 50",
                  blocks[0], blocks[1], blocks[2], blocks[3],
                  has_bottlenecks ? "bottleneck" : "basic");
}

const Family resnet_family = {
    .input = INPUT_IMAGES, .usual_task = "classification", .build = build};
