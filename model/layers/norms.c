/* The layers of a list that normalise. */
#include "model/layers/layers.h"

#include <inttypes.h>

// clang-format off
#define EPSILON_FIELD(Struct)                                                        \
    {FIELD(Struct, eps), .default_text = "1e-5", .min = {CLOSED, 1e-30}, .max = {CLOSED, 1}, \
     .help = "Added to the variance."}
// clang-format on

typedef struct BatchNorm {
    Layer layer;
    double eps;
    double momentum;
} BatchNorm;

static const Field batch_norm_fields[] = {
    LAYER_FIELDS,
    EPSILON_FIELD(BatchNorm),
    {FIELD(BatchNorm, momentum), .default_text = "0.1", .min = {CLOSED, 0}, .max = {CLOSED, 1},
     .help = "How far the running statistics move towards each norm group's, as towards each "
             "forward pass's in PyTorch."},
};

static bool build_batch_norm(Value **y, Builder *builder, Value *x, const void *settings,
                             Error *err)
{
    (void)err;
    const BatchNorm *norm = settings;
    *y = builder_batch_norm(builder, x, norm->eps, norm->momentum);
    return true;
}

const LayerKind batch_norm_layer = {
    {"batch_norm", "Normalises each channel or feature over groups of batch.norm_group samples.",
     SECTION(BatchNorm, batch_norm_fields)},
    .build = build_batch_norm,
    .takes = LAYOUTS_BY_SAMPLE,
};

typedef struct ListedGroupNorm {
    Layer layer;
    int64_t groups;
    double eps;
} ListedGroupNorm;

static const Field group_norm_fields[] = {
    LAYER_FIELDS,
    {FIELD(ListedGroupNorm, groups), .default_text = "32", .min = {CLOSED, 1},
     .max = {CLOSED, INT32_MAX},
     .help = "How many groups the channels form. It divides their number."},
    EPSILON_FIELD(ListedGroupNorm),
};

static bool build_group_norm(Value **y, Builder *builder, Value *x, const void *settings,
                             Error *err)
{
    const ListedGroupNorm *norm = settings;
    if (shape_columns(x->shape) % norm->groups)
        return settings_refuse(err, &norm->layer.origin, "groups",
                               "%" PRId64 " does not divide the %" PRId64 " channels", norm->groups,
                               shape_columns(x->shape));
    *y = builder_group_norm(builder, x, norm->groups, norm->eps);
    return true;
}

const LayerKind group_norm_layer = {
    {"group_norm",
     "Normalises each sample over groups of channels, so it suits micro-batches of any size.",
     SECTION(ListedGroupNorm, group_norm_fields), .shorthand = "groups"},
    .build = build_group_norm,
    .takes = LAYOUTS_BY_SAMPLE,
};

typedef struct ListedLayerNorm {
    Layer layer;
    double eps;
} ListedLayerNorm;

static const Field layer_norm_fields[] = {LAYER_FIELDS, EPSILON_FIELD(ListedLayerNorm)};

static bool build_layer_norm(Value **y, Builder *builder, Value *x, const void *settings,
                             Error *err)
{
    (void)err;
    *y = builder_layer_norm(builder, x, ((const ListedLayerNorm *)settings)->eps);
    return true;
}

const LayerKind layer_norm_layer = {
    {"layer_norm",
     "Normalises each vector or token over its features, or each pixel over its channels.",
     SECTION(ListedLayerNorm, layer_norm_fields)},
    .build = build_layer_norm,
};

static bool build_rms_norm(Value **y, Builder *builder, Value *x, const void *settings, Error *err)
{
    (void)err;
    Shape shape = SHAPE(TYPE_F32, shape_columns(x->shape));
    Value *weight = builder_parameter(builder, "weight", shape, (Initializer){.centre = 1}, false);
    *y = graph_rms_norm(builder->graph, x, weight, (float)((const ListedLayerNorm *)settings)->eps);
    return true;
}

const LayerKind rms_norm_layer = {
    {"rms_norm", "As layer_norm, but it takes no mean away and has no bias.",
     SECTION(ListedLayerNorm, layer_norm_fields)},
    .build = build_rms_norm,
    .example = "rms_norm",
};
