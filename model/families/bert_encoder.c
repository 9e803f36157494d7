#include "model/families/bert_encoder.h"

#include <inttypes.h>

static bool takes_token_types(const Builder *builder)
{
    return builder->request->format.text.token_types &&
           model_family(builder->request->model)->transformers->takes_token_types;
}

/* i32[tokens]. Unless the batch says otherwise, every token has type 0. */
static Value *token_types(Builder *builder, const Value *ids)
{
    if (takes_token_types(builder))
        return builder_batch_input(builder, "token_types");
    Value *zeros = builder_constant(builder, "types", NULL, ids ? ids->shape.dims[0] : 1);
    if (zeros)
        zeros->shape.type = TYPE_I32;
    return zeros;
}

/* The sum of the word, token type and position embeddings: [tokens, width]. */
static Value *embed(Value **words, const Transformer *t, const BertEncoder *encoder)
{
    Builder *builder = t->builder;
    Graph *graph = builder->graph;
    const ModelSettings *model = builder->request->model;
    int32_t padding = (int32_t)encoder->pad_token;
    *words = transformer_embedding(t, "embeddings.word_embeddings", model->vocab_size, padding);
    builder_tie(builder, encoder->tied_name);
    Value *ids = builder_batch_input(builder, "ids");
    Value *x = graph_embedding(graph, *words, ids, NULL, padding);

    if (encoder->token_types) {
        Value *types = token_types(builder, ids);
        Value *weight = transformer_embedding(t, "embeddings.token_type_embeddings",
                                              encoder->token_types, NO_TOKEN);
        x = graph_embedding(graph, weight, types, x, NO_TOKEN);
    }

    Value *positions = builder_batch_input(builder, "positions");
    int32_t unused_position = model_text_format(model).padding_id;
    Value *weight = transformer_embedding(t, "embeddings.position_embeddings", encoder->positions,
                                          unused_position);
    x = graph_embedding(graph, weight, positions, x, unused_position);

    x = transformer_layer_norm(t, "embeddings.LayerNorm", x);
    x = builder_dropout(builder, x, t->residual_dropout);
    transformer_enter(t, "embeddings");
    builder_summarize(builder, "embeddings", x);
    return x;
}

/* x: [tokens, width]. The last block returns [targets, width]. */
static Value *block(const Transformer *t, const BertEncoder *encoder, Value *x, bool is_last)
{
    const BertBlockNames *names = encoder->names;
    Value *q = transformer_linear(t, names->query, x, t->width);
    Value *k = transformer_linear(t, names->key, x, t->width);
    Value *v = transformer_linear(t, names->value, x, t->width);
    Value *h = transformer_attention(t, names->attention, q, k, v); /* [tokens, width] */
    if (is_last)
        transformer_keep_targets(t, &h, &x);
    Transformer attention = *t;
    attention.residual_dropout = encoder->attention_output_dropout;
    Projection y = transformer_projection(t, names->attention_output, h, t->std);
    x = transformer_add_norm(&attention, names->attention_norm, x, y).normalized;

    h = transformer_linear(t, names->inner, x, encoder->inner);
    h = transformer_activation(t, h);                        /* [tokens, inner] */
    y = transformer_projection(t, names->output, h, t->std); /* [tokens, width] */
    return transformer_add_norm(t, names->output_norm, x, y).normalized;
}

bool bert_encode(ModelOutput *output, Transformer *t, const BertEncoder *encoder, Error *err)
{
    const ModelRequest *request = t->builder->request;
    const ModelSettings *model = request->model;
    if (encoder->pad_token >= model->vocab_size)
        return settings_refuse(err, &model->origin, "pad_token_id",
                               "it is past the %" PRId64 " tokens of the vocabulary",
                               model->vocab_size);
    int types = request->format.text.token_types;
    if (takes_token_types(t->builder) && types > encoder->token_types)
        return settings_refuse(err, &model->origin, "type_vocab_size",
                               "it is %" PRId64
                               ", but the tokenizer gives these texts %d token types; use a model "
                               "with as many, or one column of text",
                               encoder->token_types, types);
    Value *words;
    Value *x = embed(&words, t, encoder);
    for (int64_t index = 0; index < encoder->blocks; index++) {
        transformer_begin_block(t, index);
        x = block(t, encoder, x, index + 1 == encoder->blocks);
        transformer_end_block(t, index, x);
    }
    *output = (ModelOutput){x, .embedding = model->classes ? NULL : words};
    return true;
}

bool bert_language_head(ModelOutput *output, Transformer *t, BertLanguageHead head, Error *err)
{
    Builder *builder = t->builder;
    int first = builder->next_weight;
    t->prefix = "";
    Value *x = transformer_linear(t, head.dense, output->values, t->width);
    x = transformer_activation(t, x);
    output->values = transformer_layer_norm(t, head.norm, x);
    transformer_enter(t, head.decoder);
    Shape vocabulary = SHAPE(TYPE_F32, builder->request->model->vocab_size);
    output->bias = builder_parameter(builder, "bias", vocabulary, (Initializer){0}, false);
    builder_tie(builder, head.tied_bias);
    builder_mark_head(builder, first);
    return transformer_language_head(t, head.decoder, output, err);
}

void bert_classify(ModelOutput *output, Transformer *t, const char *name, Value *pooled)
{
    enum { LINEAR_WEIGHTS = 2 };
    Builder *builder = t->builder;
    builder->has_token_rows = false;
    builder_summarize(builder, "pooler", pooled);
    int first = builder->next_weight;
    t->prefix = "";
    output->values = transformer_linear(t, name, pooled, builder->request->model->classes);
    builder_summarize(builder, "linear", output->values);
    builder_mark_head(builder, first);
    builder->model->pooler = (Range){first - LINEAR_WEIGHTS, LINEAR_WEIGHTS};
}
