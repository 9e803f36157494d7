/* The layers that take vectors and tokens as well as images: linear, activations and dropout. */
#include "model/layers/layers.h"

typedef struct Linear {
    Layer layer;
    int64_t features;
    bool bias;
} Linear;

static const Field linear_fields[] = {
    LAYER_FIELDS,
    {FIELD(Linear, features), .required = true, WIDTH_BOUNDS, .word = "auto",
     .help = "Outputs. With `auto`, one for each of the data's classes or targets."},
    {FIELD(Linear, bias), .default_text = "true", .help = "Whether each output has a bias."},
};

static bool build_linear(Value **y, Builder *builder, Value *x, const void *settings, Error *err)
{
    const Linear *linear = settings;
    int first = builder->next_weight;
    bool is_auto = linear->features == SETTING_AUTO;
    if (is_auto && builder->has_token_rows)
        return settings_refuse(err, &linear->layer.origin, "features",
                               "a language model has no classes; give a number");
    int64_t features = is_auto ? builder->request->outputs : linear->features;
    *y = builder_linear(builder, x, features, (LayerOptions){.no_bias = !linear->bias});
    if (!builder->has_token_rows)
        builder_mark_head(builder, first); /* until a later linear layer takes its place */
    return true;
}

const LayerKind linear_layer = {
    {"linear", "A fully connected layer, of a vector or of each token.",
     SECTION(Linear, linear_fields), .shorthand = "features"},
    .build = build_linear,
    .takes = LAYOUT_VECTOR | LAYOUT_TOKENS | LAYOUT_TEXT,
    .takes_rows = true,
};

#define ACTIVATION_LAYER(name, help, kind) \
    const LayerKind name##_layer = {{#name, help, NO_SETTINGS}, .activation = (kind)}

ACTIVATION_LAYER(relu, "max(x, 0).", ACTIVATION_RELU);
ACTIVATION_LAYER(relu6, "min(max(x, 0), 6).", ACTIVATION_RELU6);
ACTIVATION_LAYER(leaky_relu, "max(x, 0.01 x).", ACTIVATION_LEAKY_RELU);
ACTIVATION_LAYER(gelu, "The exact GELU, with erf.", ACTIVATION_GELU);
ACTIVATION_LAYER(silu, "x / (1 + exp(-x)).", ACTIVATION_SILU);
ACTIVATION_LAYER(hardswish, "x relu6(x + 3) / 6.", ACTIVATION_HARDSWISH);
ACTIVATION_LAYER(sigmoid, "1 / (1 + exp(-x)).", ACTIVATION_SIGMOID);
ACTIVATION_LAYER(tanh, "The hyperbolic tangent.", ACTIVATION_TANH);

static bool build_identity(Value **y, Builder *builder, Value *x, const void *settings, Error *err)
{
    (void)builder, (void)settings, (void)err;
    *y = x;
    return true;
}

const LayerKind identity_layer = {
    {"identity", "Its input, at no cost: to name what a copy of a repeat starts from.",
     NO_SETTINGS},
    .build = build_identity,
};

typedef struct ListedDropout {
    Layer layer;
    double rate;
} ListedDropout;

static const Field dropout_fields[] = {
    LAYER_FIELDS,
    {FIELD(ListedDropout, rate), .default_text = "0.5", RATE_BOUNDS,
     .help = "The chance that a value is zeroed, to the nearest 1/65536."},
};

static bool build_dropout(Value **y, Builder *builder, Value *x, const void *settings, Error *err)
{
    (void)err;
    *y = builder_dropout(builder, x, ((const ListedDropout *)settings)->rate);
    return true;
}

const LayerKind dropout_layer = {
    {"dropout", "In training, zeroes values at random and scales up the rest.",
     SECTION(ListedDropout, dropout_fields), .shorthand = "rate"},
    .build = build_dropout,
};

static const Field drop_path_fields[] = {
    LAYER_FIELDS,
    {FIELD(ListedDropout, rate), .default_text = "0.1", RATE_BOUNDS,
     .help = "The chance that a sample is zeroed, to the nearest 1/65536."},
};

static bool build_drop_path(Value **y, Builder *builder, Value *x, const void *settings, Error *err)
{
    (void)err;
    DropoutParameters drop = builder_next_dropout(builder, ((const ListedDropout *)settings)->rate);
    *y = graph_drop_path(builder->graph, x, builder->rng, drop);
    return true;
}

const LayerKind drop_path_layer = {
    {"drop_path",
     "Stochastic depth, for the end of a branch. In training, zeroes whole samples at random and "
     "scales up the rest.",
     SECTION(ListedDropout, drop_path_fields), .shorthand = "rate"},
    .build = build_drop_path,
    .takes = LAYOUTS_BY_SAMPLE,
};

static bool build_flatten(Value **y, Builder *builder, Value *x, const void *settings, Error *err)
{
    (void)settings, (void)err;
    Shape vectors =
        SHAPE(x->shape.type, x->shape.dims[0], shape_elements(shape_of_sample(x->shape)));
    *y = layout_of(builder, x->shape) == LAYOUT_TOKENS ? graph_reshape(builder->graph, x, vectors)
                                                       : graph_flatten(builder->graph, x);
    return true;
}

const LayerKind flatten_layer = {
    {"flatten",
     "Makes each sample a vector, as PyTorch does: an image channel by channel, and tokens one "
     "after another.",
     NO_SETTINGS},
    .build = build_flatten,
    .takes = LAYOUTS_BY_SAMPLE,
};
