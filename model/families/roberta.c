/* RobertaForMaskedLM: each sublayer is followed by its norm. */
#include "model/families/transformer.h"

#include <inttypes.h>

#define LAYER "encoder.layer.%" PRId64

static Value *product(const Transformer *roberta, Value *x, int64_t inputs, int64_t outputs)
{
    Value *matrix = transformer_matrix(roberta, outputs, inputs, roberta->std);
    return graph_matmul(roberta->builder->graph, x, matrix,
                        (MatmulParameters){.transpose_b = true});
}

static Value *linear(const Transformer *roberta, Value *x, int64_t outputs)
{
    Value *y = product(roberta, x, roberta->width, outputs);
    return graph_bias(roberta->builder->graph, y, transformer_bias(roberta, outputs));
}

static Value *layer_norm(const Transformer *roberta, Value *x)
{
    return x ? builder_layer_norm(roberta->builder, x, roberta->epsilon) : NULL;
}

static Value *embed(Value **words, const Transformer *roberta, const ModelSettings *settings)
{
    Builder *builder = roberta->builder;
    Graph *graph = builder->graph;
    int32_t padding = (int32_t)settings->pad_token_id;
    transformer_enter(roberta, "embeddings.word_embeddings");
    *words = transformer_table(roberta, settings->vocab_size, padding);
    builder_tie(builder, "lm_head.decoder.weight");
    Value *x = graph_embedding(graph, *words, builder_batch_input(builder, "ids", BATCH_INPUTS),
                               NULL, padding);

    transformer_enter(roberta, "embeddings.token_type_embeddings");
    Value *types =
        builder_constant(builder, "types", NULL, builder->batch.shape[BATCH_INPUTS].dims[0]);
    if (types)
        types->shape.type = TYPE_I32;
    x = graph_embedding(graph, transformer_table(roberta, settings->type_vocab_size, NO_TOKEN),
                        types, x, NO_TOKEN);

    transformer_enter(roberta, "embeddings.position_embeddings");
    Value *positions = builder_batch_input(builder, "positions", BATCH_POSITIONS);
    x = graph_embedding(graph,
                        transformer_table(roberta, settings->max_position_embeddings, padding),
                        positions, x, padding);

    transformer_enter(roberta, "embeddings.LayerNorm");
    x = builder_dropout(builder, layer_norm(roberta, x), settings->hidden_dropout_prob);
    transformer_enter(roberta, "embeddings");
    transformer_summarize(roberta, "embeddings", x);
    return x;
}

static Value *attend(const Transformer *roberta, Value *x, int64_t layer)
{
    static const char *const names[] = {"query", "key", "value"};
    Value *parts[COUNT_OF(names)];
    for (int i = 0; i < COUNT_OF(names); i++) {
        transformer_enter(roberta, LAYER ".attention.self.%s", layer, names[i]);
        parts[i] = linear(roberta, x, roberta->width);
    }
    transformer_enter(roberta, LAYER ".attention.self", layer);
    Value *y = transformer_attend(roberta, parts[0], parts[1], parts[2]);
    /* After the last attention no token looks at another, so only the targets go on. */
    Builder *builder = roberta->builder;
    if (layer + 1 == builder->request->model->num_hidden_layers) {
        y = transformer_targets(roberta, y);
        x = transformer_targets(roberta, x);
        builder->where.token_indices =
            builder_batch_input(builder, "row_seats", BATCH_ROW_TOKEN_INDICES);
    }
    transformer_enter(roberta, LAYER ".attention.output.dense", layer);
    y = product(roberta, y, roberta->width, roberta->width);
    Value *bias = transformer_bias(roberta, roberta->width);
    transformer_enter(roberta, LAYER ".attention.output.LayerNorm", layer);
    return transformer_join(roberta, y, bias, x).normalized;
}

static Value *feed_forward(const Transformer *roberta, Value *x, int64_t layer, int64_t inner)
{
    transformer_enter(roberta, LAYER ".intermediate.dense", layer);
    Value *y = transformer_activate(roberta, linear(roberta, x, inner));
    transformer_enter(roberta, LAYER ".output.dense", layer);
    y = product(roberta, y, inner, roberta->width);
    Value *bias = transformer_bias(roberta, roberta->width);
    transformer_enter(roberta, LAYER ".output.LayerNorm", layer);
    return transformer_join(roberta, y, bias, x).normalized;
}

static Features build_head(Transformer roberta, Value *x, Value *words)
{
    Builder *builder = roberta.builder;
    int first = builder->next_weight;
    roberta.prefix = "";
    transformer_enter(&roberta, "lm_head.dense");
    x = linear(&roberta, x, roberta.width);
    /* Whatever hidden_act says, as in transformers. */
    x = graph_activation(builder->graph, x, ACTIVATION_GELU);
    transformer_enter(&roberta, "lm_head.layer_norm");
    x = layer_norm(&roberta, x);
    transformer_enter(&roberta, "lm_head");
    Value *bias = transformer_bias(&roberta, builder->request->model->vocab_size);
    builder_tie(builder, "lm_head.decoder.bias");
    builder->model->head = (Range){first, builder->next_weight - first};
    return transformer_tied_head(&roberta, x, words, bias);
}

static bool build(Features *features, Builder *builder, Error *err)
{
    builder->where.token_indices = builder_batch_input(builder, "seats", BATCH_TOKEN_INDICES);
    const ModelSettings *settings = builder->request->model;
    const Transformer roberta = {
        builder,
        .prefix = "roberta.",
        .width = settings->hidden_size,
        .heads = settings->num_attention_heads,
        .std = settings->initializer_range,
        .epsilon = settings->layer_norm_eps,
        .residual_dropout = settings->hidden_dropout_prob,
        .attention_dropout = settings->attention_probs_dropout_prob,
        .activation = settings->hidden_act,
    };
    if (!transformer_check(&roberta, "num_attention_heads", err))
        return false;
    if (settings->pad_token_id >= settings->vocab_size)
        return settings_refuse(err, &settings->origin, "pad_token_id",
                               "it is past the %" PRId64 " tokens of the vocabulary",
                               settings->vocab_size);
    Value *words;
    Value *x = embed(&words, &roberta, settings);
    for (int64_t layer = 0; layer < settings->num_hidden_layers; layer++) {
        transformer_begin_block(&roberta, layer);
        x = feed_forward(&roberta, attend(&roberta, x, layer), layer, settings->intermediate_size);
        transformer_enter(&roberta, LAYER, layer);
        transformer_summarize(&roberta, "block", x);
    }
    transformer_begin_block(&roberta, -1);
    *features = build_head(roberta, x, words);
    return true;
}

const Family roberta_family = {.input = INPUT_TOKENS, .usual_task = "masked_lm", .build = build};
