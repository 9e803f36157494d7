#include "model/families/transformer.h"

#include <inttypes.h>
#include <string.h>

const char *const transformer_activations[] = {"gelu", "gelu_new", "gelu_pytorch_tanh",
                                               "relu", "silu",     NULL};
static const Activation activations[] = {ACTIVATION_GELU, ACTIVATION_GELU_TANH,
                                         ACTIVATION_GELU_TANH, ACTIVATION_RELU, ACTIVATION_SILU};

const char *const transformer_other_heads[] = {"pooler.*",
                                               "roberta.pooler.*",
                                               "bert.pooler.*",
                                               "pre_classifier.*",
                                               "cls.seq_relationship.*",
                                               "classifier.*",
                                               "score.*",
                                               "v_head.*",
                                               "multiple_choice_head.*",
                                               "qa_outputs.*",
                                               NULL};

bool transformer_check_heads(const Transformer *t, const char *heads_key, Error *err)
{
    int64_t heads = t->heads;
    while (!t->head_size && t->width % heads)
        heads--;
    return heads == t->heads ||
           settings_refuse(err, &t->builder->request->model->origin, heads_key,
                           "%" PRId64 " heads do not divide the width of %" PRId64 "; try %" PRId64,
                           t->heads, t->width, heads);
}

bool transformer_begin(Transformer *t, const char *heads_key, Error *err)
{
    Builder *builder = t->builder;
    const ModelSettings *model = builder->request->model;
    t->prefix = model_family(model)->transformers->prefix;
    builder->has_token_rows = true;
    t->parent = "";
    t->std = model->initializer_range;
    builder->rng.token_indices = builder_batch_input(builder, "token_indices");
    return transformer_check_heads(t, heads_key, err);
}

void transformer_enter(const Transformer *t, const char *name)
{
    const char *whole =
        arena_format(t->builder->graph->arena, "%s%s%s", t->prefix, t->parent, name);
    builder_enter(t->builder, (Scope){whole, whole + strlen(t->prefix)});
}

const char *transformer_block_name(const Transformer *t, int64_t index)
{
    const char *list = model_family(t->builder->request->model)->transformers->blocks;
    return arena_format(t->builder->graph->arena, "%s.%" PRId64 ".", list, index);
}

void transformer_begin_block(Transformer *t, int64_t index)
{
    t->parent = transformer_block_name(t, index);
    builder_begin_block(t->builder);
}

void transformer_end_block(Transformer *t, int64_t index, const Value *output)
{
    Graph *graph = t->builder->graph;
    const char *dotted = transformer_block_name(t, index);
    t->parent = "";
    transformer_enter(t, arena_format(graph->arena, "%.*s", (int)strlen(dotted) - 1, dotted));
    builder_summarize(t->builder, "block", output);
    builder_end_block(t->builder);
}

Value *transformer_embedding(const Transformer *t, const char *name, int64_t rows, int32_t padding)
{
    Initializer normal = {.spread = t->std, .is_normal = true};
    if (padding != NO_TOKEN)
        normal.zeros = (Range){padding * t->width, t->width};
    transformer_enter(t, name);
    return builder_parameter(t->builder, "weight", SHAPE(TYPE_F32, rows, t->width), normal, true);
}

Value *transformer_linear(const Transformer *t, const char *name, Value *x, int64_t features)
{
    Initializer normal = {.spread = t->std, .is_normal = true};
    LayerOptions options = {.initializer = &normal, .transposed = t->transposed};
    transformer_enter(t, name);
    return builder_linear(t->builder, x, features, options);
}

Projection transformer_projection(const Transformer *t, const char *name, Value *x, double std)
{
    Projection y = {0};
    Initializer normal = {.spread = std, .is_normal = true};
    LayerOptions options = {
        .initializer = &normal, .transposed = t->transposed, .fused_bias = &y.bias};
    transformer_enter(t, name);
    y.matmul = builder_linear(t->builder, x, t->width, options);
    return y;
}

Value *transformer_layer_norm(const Transformer *t, const char *name, Value *x)
{
    transformer_enter(t, name);
    return builder_layer_norm(t->builder, x, t->epsilon);
}

Value *transformer_activation(const Transformer *t, Value *x)
{
    return graph_activation(t->builder->graph, x, activations[t->activation]);
}

Value *transformer_attention(const Transformer *t, const char *name, Value *q, Value *k, Value *v)
{
    Builder *builder = t->builder;
    transformer_enter(t, name);
    if (t->rotary) {
        Value *positions = builder_batch_input(builder, "positions");
        const Node *rotated = graph_rotary(builder->graph, q, k, positions, t->rotary);
        q = rotated->out[0];
        k = rotated->out[1];
    }
    AttentionInputs inputs = {q, k, v, builder_batch_input(builder, "spans")};
    AttentionParameters attention = {builder_next_dropout(builder, t->attention_dropout),
                                     (int32_t)t->heads, (int32_t)builder->capacity.longest,
                                     t->is_causal};
    return graph_attention(builder->graph, inputs, builder->rng, attention);
}

ResidualStream transformer_add_norm(const Transformer *t, const char *name, Value *residual,
                                    Projection y)
{
    Builder *builder = t->builder;
    transformer_enter(t, name);
    Affine affine = builder_affine(builder, t->width);
    ResidualNormInputs inputs = {y.matmul, y.bias, residual, affine.weight, affine.bias};
    ResidualNormParameters norm = {builder_next_dropout(builder, t->residual_dropout),
                                   .epsilon = (float)t->epsilon};
    const Node *node = graph_residual_norm(builder->graph, inputs, builder->rng, norm);
    return (ResidualStream){node->out[1], node->out[0]};
}

Value *transformer_select_targets(const Transformer *t, Value *x)
{
    Builder *builder = t->builder;
    if (!batch_field(&builder->batch, "rows"))
        return x;
    return graph_select_rows(builder->graph, x, builder_batch_input(builder, "rows"));
}

void transformer_keep_targets(const Transformer *t, Value **attended, Value **residual)
{
    Builder *builder = t->builder;
    *attended = transformer_select_targets(t, *attended);
    *residual = transformer_select_targets(t, *residual);
    if (batch_field(&builder->batch, "row_token_indices"))
        builder->rng.token_indices = builder_batch_input(builder, "row_token_indices");
}

bool transformer_language_head(const Transformer *t, const char *name, const ModelOutput *output,
                               Error *err)
{
    Builder *builder = t->builder;
    const ModelSettings *settings = builder->request->model;
    if (builder->graph->failed)
        return settings_refuse(err, &settings->origin, "type", "%s", builder->graph->error.message);
    builder_enter(builder, (Scope){name, name});
    bool is_tied =
        strcmp(output->embedding->name, key_path(builder->graph->arena, name, "weight")) != 0;
    builder_summarize(builder, is_tied ? "tied head" : "head", output->values);
    /* The task fuses the head's matmul into the loss, so its row is completed here. */
    if (builder->is_first) {
        LayerSummary *head = &builder->model->layers[builder->model->layer_count - 1];
        head->flops += 2 * (double)shape_elements(head->output) * (double)settings->vocab_size;
        head->output.dims[1] = settings->vocab_size;
    }
    return true;
}
