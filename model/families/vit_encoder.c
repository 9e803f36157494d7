#include "model/families/vit_encoder.h"

#include "model/families/convnet.h"

#include <inttypes.h>

static Value *as_rows(const Transformer *t, Value *x)
{
    if (!x)
        return NULL;
    return graph_reshape(t->builder->graph, x,
                         SHAPE(x->shape.type, shape_rows(x->shape), t->width));
}

/* [samples, tokens, width] */
static Value *as_samples(const Transformer *t, Value *x)
{
    if (!x)
        return NULL;
    int64_t samples = t->builder->request->micro_batch_size;
    return graph_reshape(t->builder->graph, x,
                         SHAPE(x->shape.type, samples, shape_rows(x->shape) / samples, t->width));
}

/* [samples * tokens, width] -> [samples, width] */
static Value *class_tokens(const Transformer *t, Value *x)
{
    return as_rows(t, graph_slice(t->builder->graph, as_samples(t, x), 1, (Range){0, 1}));
}

/* images: [samples, h, w, channels] -> [samples * (1 + patches), width] */
static Value *embed(const Transformer *t, const VitEncoder *encoder, Value *images)
{
    Builder *builder = t->builder;
    Graph *graph = builder->graph;
    bool is_timm = !model_has_transformers_names(builder->request->model);
    Initializer normal = {.spread = t->std, .is_normal = true};
    int32_t patch = (int32_t)encoder->patch;
    ConvParameters conv = {.window = {{patch, patch}, {patch, patch}, {0, 0}}, .groups = 1};
    transformer_enter(t, "patch_embed.proj");
    Value *x = builder_conv(builder, images, t->width, conv,
                            (LayerOptions){.initializer = is_timm ? NULL : &normal});
    if (!x)
        return NULL;
    builder_summarize(builder, "patches", x);
    Pair grid = {x->shape.dims[1], x->shape.dims[2]};

    transformer_enter(t, "");
    if (encoder->has_mask_token)
        builder_unused_weight(builder, "mask_token", SHAPE(TYPE_F32, 1, t->width));
    Initializer tiny = {.spread = 1e-6, .is_normal = true};
    Value *token = builder_parameter(builder, "cls_token", SHAPE(TYPE_F32, 1, 1, t->width),
                                     is_timm ? tiny : normal, false);
    builder->model->positions = (PositionTable){builder->next_weight, grid, patch};
    Shape table = SHAPE(TYPE_F32, 1, 1 + grid.height * grid.width, t->width);
    Value *positions = builder_parameter(builder, "pos_embed", table, normal, false);

    transformer_enter(t, "pos_embed");
    x = graph_concat(graph, token, as_samples(t, x), 1); /* [samples, 1 + patches, width] */
    x = graph_sum(graph, x, positions);
    x = builder_dropout(builder, x, encoder->embedding_dropout);
    builder_summarize(builder, "class token, positions", x);
    return as_rows(t, x);
}

static Value *project_qkv(const Transformer *t, const VitEncoder *encoder, const char *name,
                          Value *x, int64_t features)
{
    Initializer normal = {.spread = t->std, .is_normal = true};
    LayerOptions options = {.no_bias = !encoder->has_qkv_bias, .initializer = &normal};
    transformer_enter(t, name);
    return builder_linear(t->builder, x, features, options);
}

/* timm has one matrix for q, k and v, and transformers has three. */
static Value *attend(const Transformer *t, const VitEncoder *encoder, Value *x)
{
    Value *q, *k = NULL, *v = NULL;
    if (model_has_transformers_names(t->builder->request->model)) {
        q = project_qkv(t, encoder, "attn.q", x, t->width);
        k = project_qkv(t, encoder, "attn.k", x, t->width);
        v = project_qkv(t, encoder, "attn.v", x, t->width);
    } else {
        q = project_qkv(t, encoder, "attn.qkv", x, 3 * t->width);
    }
    transformer_enter(t, "attn");
    SelfAttention attention = {.heads = t->heads, .dropout = t->attention_dropout};
    return builder_self_attention(t->builder, q, k, v, attention);
}

typedef struct BranchEnd {
    const char *linear, *layer_scale;
} BranchEnd;

/* A sublayer's last linear layer, and all that comes between it and the residual sum. */
static Projection end_branch(const Transformer *t, const VitEncoder *encoder, BranchEnd names,
                             Value *x, int64_t index)
{
    Builder *builder = t->builder;
    bool drops = builder->training &&
                 (encoder->branch_dropout > 0 || builder->request->model->drop_path > 0);
    if (!drops && encoder->layer_scale == 0)
        return transformer_projection(t, names.linear, x, t->std);

    /* These act on the bias too, so the matmul adds it, and the fused sum gets zeros. */
    x = transformer_linear(t, names.linear, x, t->width);
    if (encoder->layer_scale != 0) {
        transformer_enter(t, names.layer_scale);
        Initializer start = {.centre = encoder->layer_scale};
        Value *gamma = builder_parameter(builder, "gamma", SHAPE(TYPE_F32, t->width), start, false);
        x = graph_multiply(builder->graph, x, gamma);
    }
    if (drops) {
        x = builder_dropout(builder, as_samples(t, x), encoder->branch_dropout);
        x = as_rows(t, builder_drop_path(builder, x, index, encoder->blocks));
    }
    return (Projection){x, builder_constant(builder, "no bias", NULL, t->width)};
}

static const char *block_name(const Transformer *t, int64_t index, const char *suffix)
{
    return arena_format(t->builder->graph->arena, "blocks.%" PRId64 "%s", index, suffix);
}

/* x: [samples * tokens, width] */
static ResidualStream block(Transformer *t, const VitEncoder *encoder, ResidualStream x,
                            int64_t index)
{
    bool is_last = index + 1 == encoder->blocks;
    t->parent = block_name(t, index, ".");
    Value *h = attend(t, encoder, x.normalized);
    /* After the last attention no token looks at another, so only those that the head reads go on.
     */
    if (is_last && !encoder->reads_patches) {
        h = class_tokens(t, h);
        x.sum = class_tokens(t, x.sum);
    }
    Projection y = end_branch(t, encoder, (BranchEnd){"attn.proj", "ls1"}, h, index);
    x = transformer_add_norm(t, "norm2", x.sum, y);

    h = transformer_linear(t, "mlp.fc1", x.normalized, encoder->inner); /* [rows, inner] */
    h = transformer_activation(t, h);
    y = end_branch(t, encoder, (BranchEnd){"mlp.fc2", "ls2"}, h, index); /* [rows, width] */

    /* The next norm is the next block's first, or the model's last. */
    t->parent = "";
    return transformer_add_norm(t, is_last ? "norm" : block_name(t, index + 1, ".norm1"), x.sum, y);
}

/* [samples * tokens, width] -> [samples, 2 * width]: the class token, then the patches' mean. */
static Value *with_mean_patch(const Transformer *t, Value *x)
{
    Graph *graph = t->builder->graph;
    if (graph->failed)
        return NULL;
    int64_t samples = t->builder->request->micro_batch_size;
    Pair grid = t->builder->model->positions.grid;
    Value *patches = graph_slice(graph, as_samples(t, x), 1, (Range){1, grid.height * grid.width});
    patches = graph_reshape(graph, patches,
                            SHAPE(x->shape.type, samples, grid.height, grid.width, t->width));
    int32_t rows = (int32_t)grid.height, columns = (int32_t)grid.width;
    Value *mean =
        graph_avg_pool(graph, patches, (Window){{rows, columns}, {rows, columns}, {0, 0}});
    mean = as_rows(t, mean);
    return graph_concat(graph, class_tokens(t, x), mean, 1);
}

bool vit_classify(ModelOutput *output, Transformer *t, const VitEncoder *encoder, Error *err)
{
    Builder *builder = t->builder;
    t->prefix = t->parent = "";
    t->std = 0.02;
    if (!transformer_check_heads(t, "num_attention_heads", err))
        return false;
    Value *images = convnet_input(builder, err);
    if (!images)
        return false;
    const int64_t *dims = images->shape.dims;
    if (encoder->patch > smaller(dims[1], dims[2]))
        return settings_refuse(err, &builder->request->model->origin, "patch_size",
                               "a patch of %" PRId64 " pixels does not fit the %" PRId64 "x%" PRId64
                               " images; raise data.size",
                               encoder->patch, dims[1], dims[2]);

    ResidualStream x = {.sum = embed(t, encoder, images)};
    x.normalized = transformer_layer_norm(t, "blocks.0.norm1", x.sum);
    builder->has_token_rows = true;
    for (int64_t index = 0; index < encoder->blocks && !builder->graph->failed; index++) {
        builder_begin_block(builder);
        x = block(t, encoder, x, index);
        transformer_enter(t, block_name(t, index, ""));
        builder_summarize(builder, "block", x.sum);
        builder_end_block(builder);
    }
    builder->has_token_rows = false;

    int first = builder->next_weight;
    transformer_enter(t, "head");
    Value *features = encoder->reads_patches ? with_mean_patch(t, x.normalized) : x.normalized;
    output->values = transformer_linear(t, "head", features, builder->request->model->classes);
    builder_mark_head(builder, first);
    builder_summarize(builder, "linear", output->values); /* [samples, classes] */
    return true;
}
