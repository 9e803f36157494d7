#include "model/families/transformer.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

bool transformer_check(const Transformer *transformer, const char *heads_key, Error *err)
{
    int64_t heads = transformer->heads;
    while (transformer->width % heads)
        heads--;
    return heads == transformer->heads ||
           settings_refuse(err, &transformer->builder->request->model->origin, heads_key,
                           "%" PRId64 " heads do not divide the width of %" PRId64 "; try %" PRId64,
                           transformer->heads, transformer->width, heads);
}

void transformer_enter(const Transformer *transformer, const char *format, ...)
{
    ShortText name;
    va_list values;
    va_start(values, format);
    vsnprintf(name.text, sizeof name.text, format, values);
    va_end(values);
    Builder *builder = transformer->builder;
    const char *whole = arena_format(builder->graph->arena, "%s%s", transformer->prefix, name.text);
    builder_enter(builder, (Scope){whole, whole + strlen(transformer->prefix)});
}

Value *transformer_table(const Transformer *transformer, int64_t rows, int32_t padding)
{
    int64_t width = transformer->width;
    Initializer start = {.spread = transformer->std, .is_normal = true};
    if (padding != NO_TOKEN)
        start.zeros = (Range){padding * width, width};
    return builder_parameter(transformer->builder, "weight", SHAPE(TYPE_F32, rows, width), start,
                             true);
}

Value *transformer_matrix(const Transformer *transformer, int64_t rows, int64_t columns, double std)
{
    return builder_parameter(transformer->builder, "weight", SHAPE(TYPE_F32, rows, columns),
                             (Initializer){.spread = std, .is_normal = true}, true);
}

Value *transformer_bias(const Transformer *transformer, int64_t features)
{
    return builder_parameter(transformer->builder, "bias", SHAPE(TYPE_F32, features),
                             (Initializer){0}, false);
}

Value *transformer_activate(const Transformer *transformer, Value *x)
{
    static const Activation activations[] = {
        [ACT_GELU] = ACTIVATION_GELU,
        [ACT_GELU_NEW] = ACTIVATION_GELU_TANH,
        [ACT_GELU_PYTORCH_TANH] = ACTIVATION_GELU_TANH,
        [ACT_RELU] = ACTIVATION_RELU,
        [ACT_SILU] = ACTIVATION_SILU,
    };
    return graph_activation(transformer->builder->graph, x, activations[transformer->activation]);
}

Value *transformer_attend(const Transformer *transformer, Value *q, Value *k, Value *v)
{
    Builder *builder = transformer->builder;
    const TextFormat *text = &builder->request->format.text;
    AttentionInputs inputs = {q, k, v, builder_batch_input(builder, "spans", BATCH_SPANS)};
    AttentionParameters attention = {builder_next_dropout(builder, transformer->attention_dropout),
                                     (int32_t)transformer->heads, (int32_t)text->length,
                                     text->objective == OBJECTIVE_CAUSAL};
    return graph_attention(builder->graph, inputs, builder->where, attention);
}

ResidualStream transformer_join(const Transformer *transformer, Value *product, Value *bias,
                                Value *residual)
{
    Builder *builder = transformer->builder;
    Affine affine = builder_affine(builder, transformer->width);
    ResidualNormInputs inputs = {product, bias, residual, affine.gain, affine.bias};
    ResidualNormParameters norm = {builder_next_dropout(builder, transformer->residual_dropout),
                                   (float)transformer->epsilon};
    const Node *node = graph_residual_norm(builder->graph, inputs, builder->where, norm);
    return (ResidualStream){node->out[1], node->out[0]};
}

void transformer_begin_block(const Transformer *transformer, int64_t index)
{
    Builder *builder = transformer->builder;
    builder->graph->segment = builder->request->model->recompute ? (int)larger(index + 1, 0) : 0;
}

void transformer_summarize(const Transformer *transformer, const char *kind, const Value *output)
{
    if (!transformer->builder->graph->failed)
        builder_summarize(transformer->builder, kind, output);
}

Value *transformer_targets(const Transformer *transformer, Value *x)
{
    Builder *builder = transformer->builder;
    if (!builder->batch.shape[BATCH_ROWS].rank)
        return x;
    return graph_select_rows(builder->graph, x, builder_batch_input(builder, "rows", BATCH_ROWS));
}

Features transformer_tied_head(const Transformer *transformer, Value *x, Value *table, Value *bias)
{
    Builder *builder = transformer->builder;
    Model *model = builder->model;
    int64_t vocabulary = builder->request->model->vocab_size;
    builder_enter(builder, (Scope){"lm_head", "lm_head"});
    transformer_summarize(transformer, "tied head", x);
    if (builder->records && !builder->graph->failed) {
        LayerSummary *head = &model->layers[model->layer_count - 1];
        head->flops += 2 * (double)shape_elements(head->output) * (double)vocabulary;
        head->output.dims[1] = vocabulary;
    }
    return (Features){x, table, bias};
}
