/* The layers of transformers. An image's tokens are [samples, tokens, features]. A text's are the
 * rows of a matrix, and the batch says which sample and position each has. */
#include "model/layers/layers.h"

#include <inttypes.h>

typedef struct ListedPatches {
    Layer layer;
    Pair size;
    int64_t features;
} ListedPatches;

static const Field patches_fields[] = {
    LAYER_FIELDS,
    {FIELD(ListedPatches, size), .required = true, WINDOW_BOUNDS(1),
     .help = "Of a patch, in pixels. It divides the image's size."},
    {FIELD(ListedPatches, features), .required = true, WIDTH_BOUNDS, .help = "Of each token."},
};

static bool build_patches(Value **y, Builder *builder, Value *x, const void *settings, Error *err)
{
    const ListedPatches *patches = settings;
    Pair size = patches->size;
    const int64_t *image = x->shape.dims;
    if (image[1] % size.height || image[2] % size.width)
        return settings_refuse(err, &patches->layer.origin, "size",
                               "patches of %" PRId64 "x%" PRId64 " do not tile %s; use a size that "
                               "divides its sides",
                               size.height, size.width, layout_text(builder, x->shape).text);
    int32_t height = (int32_t)size.height, width = (int32_t)size.width;
    ConvParameters tiling = {{{height, width}, .stride = {height, width}}, .groups = 1};
    Value *grid = builder_conv(builder, x, patches->features, tiling, (LayerOptions){0});
    int64_t tokens = image[1] / height * (image[2] / width);
    *y = graph_reshape(builder->graph, grid, SHAPE(TYPE_F32, image[0], tokens, patches->features));
    return true;
}

const LayerKind patches_layer = {
    {"patches",
     "Makes a token of each patch of an image, row by row, with a Conv2d whose stride is its "
     "kernel.",
     SECTION(ListedPatches, patches_fields)},
    build_patches,
    .takes = LAYOUT_IMAGE,
};

static Value *declare_embedding(Builder *builder, Shape shape)
{
    const double usual_std = 0.02;
    double std = builder->has_token_rows ? builder->request->model->initializer_range : usual_std;
    Initializer normal = {.spread = std, .is_normal = true};
    return builder_parameter(builder, "weight", shape, normal, true);
}

typedef struct TokenEmbedding {
    Layer layer;
    int64_t features;
} TokenEmbedding;

static const Field token_embedding_fields[] = {
    LAYER_FIELDS,
    {FIELD(TokenEmbedding, features), .required = true, WIDTH_BOUNDS, .help = "Of each token."},
};

static bool build_token_embedding(Value **y, Builder *builder, Value *x, const void *settings,
                                  Error *err)
{
    (void)err;
    const TokenEmbedding *embedding = settings;
    int64_t rows = builder->request->model->vocab_size;
    Value *weight = declare_embedding(builder, SHAPE(TYPE_F32, rows, embedding->features));
    *y = graph_embedding(builder->graph, weight, x, NULL, NO_TOKEN);
    return true;
}

const LayerKind token_embedding_layer = {
    {"token_embedding", "Looks up the input of text_layers, as PyTorch's Embedding.",
     SECTION(TokenEmbedding, token_embedding_fields), .shorthand = "features"},
    build_token_embedding,
    .takes = LAYOUT_IDS,
};

static bool build_class_token(Value **y, Builder *builder, Value *x, const void *settings,
                              Error *err)
{
    (void)settings, (void)err;
    Value *token = declare_embedding(builder, SHAPE(TYPE_F32, 1, 1, shape_columns(x->shape)));
    *y = graph_concat(builder->graph, token, x, 1);
    return true;
}

const LayerKind class_token_layer = {
    {"class_token", "Puts a learned token before the others. Its weight is 1 x 1 x features.",
     NO_SETTINGS},
    build_class_token,
    .takes = LAYOUT_TOKENS,
};

static bool build_position_embedding(Value **y, Builder *builder, Value *x, const void *settings,
                                     Error *err)
{
    (void)settings, (void)err;
    if (!builder->has_token_rows) {
        Value *weight = declare_embedding(builder, shape_of_sample(x->shape));
        *y = graph_sum(builder->graph, x, weight);
        return true;
    }
    int64_t rows = model_text_format(builder->request->model).length;
    Value *weight = declare_embedding(builder, SHAPE(TYPE_F32, rows, shape_columns(x->shape)));
    Value *positions = builder_batch_input(builder, "positions");
    *y = graph_embedding(builder->graph, weight, positions, x, NO_TOKEN);
    return true;
}

const LayerKind position_embedding_layer = {
    {"position_embedding",
     "Adds a learned vector for each token's position. Its weight is positions x features.",
     NO_SETTINGS},
    build_position_embedding,
    .takes = LAYOUT_TOKENS | LAYOUT_TEXT,
};

typedef struct ListedAttention {
    Layer layer;
    int64_t heads;
    double dropout;
    bool bias;
} ListedAttention;

static const Field attention_fields[] = {
    LAYER_FIELDS,
    {FIELD(ListedAttention, heads), .required = true, .min = {CLOSED, 1}, .max = {CLOSED, 1024},
     .help = "They divide the features."},
    {FIELD(ListedAttention, dropout), .default_text = "0", RATE_BOUNDS,
     .help = "The rate of dropout on the attention's probabilities."},
    {FIELD(ListedAttention, bias), .default_text = "true",
     .help = "Whether both linear layers have a bias."},
};

/* The linear layer `part` within the current scope. */
static Value *project(Builder *builder, const char *part, Value *x, int64_t features, bool bias)
{
    Scope whole = builder->scope;
    const char *name = arena_format(builder->graph->arena, "%s.%s", whole.name, part);
    builder_enter(builder, (Scope){name, name});
    Value *y = builder_linear(builder, x, features, (LayerOptions){.no_bias = !bias});
    builder_enter(builder, whole);
    return y;
}

static Value *attend(Builder *builder, Value *qkv, const ListedAttention *attention)
{
    if (!builder->has_token_rows) {
        SelfAttention self = {attention->heads, .dropout = attention->dropout};
        return builder_self_attention(builder, qkv, NULL, NULL, self);
    }
    AttentionInputs inputs = {qkv, .spans = builder_batch_input(builder, "spans")};
    AttentionParameters causal = {builder_next_dropout(builder, attention->dropout),
                                  (int32_t)attention->heads, (int32_t)builder->capacity.longest,
                                  .causal = true};
    return graph_attention(builder->graph, inputs, builder->rng, causal);
}

/* x: [tokens of all samples, width] */
static bool build_attention(Value **y, Builder *builder, Value *x, const void *settings, Error *err)
{
    const ListedAttention *attention = settings;
    int64_t width = shape_columns(x->shape);
    if (width % attention->heads)
        return settings_refuse(err, &attention->layer.origin, "heads",
                               "%" PRId64 " heads do not divide the %" PRId64
                               " features; use a number that does",
                               attention->heads, width);
    Value *qkv = project(builder, "qkv", x, 3 * width, attention->bias);
    Value *mixed = attend(builder, qkv, attention);
    *y = project(builder, "proj", mixed, width, attention->bias);
    return true;
}

const LayerKind attention_layer = {
    {"attention",
     "Self-attention between two linear layers, `qkv` and `proj`, as in timm. On text it is "
     "causal.",
     SECTION(ListedAttention, attention_fields), .shorthand = "heads"},
    build_attention,
    .takes = LAYOUT_TOKENS | LAYOUT_TEXT,
    .takes_rows = true,
};

enum { POOL_MEAN, POOL_FIRST };
static const char *const token_pools[] = {"mean", "first", NULL};

typedef struct TokenPool {
    Layer layer;
    Choice type;
} TokenPool;

static const Field token_pool_fields[] = {
    LAYER_FIELDS,
    {FIELD(TokenPool, type), .default_text = "mean", .choices = token_pools,
     .help = "The mean of all tokens, or the first, which may be a class_token."},
};

static bool build_token_pool(Value **y, Builder *builder, Value *x, const void *settings,
                             Error *err)
{
    (void)err;
    Graph *graph = builder->graph;
    const int64_t *dims = x->shape.dims;
    Value *pooled;
    if (((const TokenPool *)settings)->type == POOL_FIRST) {
        pooled = graph_slice(graph, x, 1, (Range){0, 1});
    } else {
        Value *column = graph_reshape(graph, x, SHAPE(TYPE_F32, dims[0], dims[1], 1, dims[2]));
        int32_t tokens = (int32_t)dims[1];
        pooled = graph_avg_pool(graph, column, (Window){{tokens, 1}, .stride = {tokens, 1}});
    }
    *y = graph_reshape(graph, pooled, SHAPE(TYPE_F32, dims[0], dims[2]));
    return true;
}

const LayerKind token_pool_layer = {
    {"token_pool", "Makes a vector of a sample's tokens.", SECTION(TokenPool, token_pool_fields),
     .shorthand = "type"},
    build_token_pool,
    .takes = LAYOUT_TOKENS,
};
