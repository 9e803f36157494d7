/* RoBERTa (Liu et al., 2019), as transformers' RobertaForMaskedLM. Each sublayer is followed by the
 * residual sum and its layer norm. */
#include "model/families/transformer.h"

#include <inttypes.h>

typedef struct Roberta {
    int64_t num_hidden_layers, hidden_size, num_attention_heads, intermediate_size;
    int64_t max_position_embeddings, type_vocab_size, pad_token_id;
    Choice hidden_act;
    double hidden_dropout_prob, attention_probs_dropout_prob, layer_norm_eps;
} Roberta;

static const Field fields[] = {
    {FIELD(Roberta, num_hidden_layers), .default_text = "12", COUNT_UP_TO(MAX_BLOCKS),
     .help = "The number of blocks."},
    {FIELD(Roberta, hidden_size), .default_text = "768", COUNT_UP_TO(MAX_WIDTH),
     .help = "The width."},
    {FIELD(Roberta, num_attention_heads), .default_text = "12", COUNT_UP_TO(MAX_HEADS),
     .help = "The heads of attention, which must divide the width."},
    {FIELD(Roberta, intermediate_size), .default_text = "3072", COUNT_UP_TO(MAX_INNER),
     .help = "The width within a feed-forward layer."},
    {FIELD(Roberta, max_position_embeddings), .default_text = "512", COUNT_UP_TO(MAX_SEQUENCE),
     .help = "The rows of the table of positions. Those up to pad_token_id hold no token, so 512 "
             "hold 510."},
    {FIELD(Roberta, type_vocab_size), .default_text = "2", COUNT_UP_TO(1024),
     .help = "The rows of the table of token types. Every token has the first."},
    {FIELD(Roberta, pad_token_id), .default_text = "1", .min = {CLOSED, 0},
     .max = {CLOSED, MAX_SEQUENCE}, .help = "The id of the tokenizer's padding token."},
    {FIELD(Roberta, hidden_act), .default_text = "gelu", .choices = transformer_activations,
     .help = "The feed-forward layers' activation. gelu is the exact one, and the next two its "
             "tanh form."},
    {FIELD(Roberta, hidden_dropout_prob), .default_text = "0.1", RATE,
     .help = "The rate of dropout after the embeddings and before each residual sum."},
    {FIELD(Roberta, attention_probs_dropout_prob), .default_text = "0.1", RATE,
     .help = "The rate of dropout within attention."},
    {FIELD(Roberta, layer_norm_eps), .default_text = "1e-12", EPSILON,
     .help = "What layer norms add to the variance."},
};

/* The sum of the word, token type and position embeddings: [tokens, width]. */
static Value *embed(Value **words, const Transformer *t, const Roberta *roberta)
{
    Builder *builder = t->builder;
    Graph *graph = builder->graph;
    int32_t padding = (int32_t)roberta->pad_token_id;
    *words = transformer_embedding(t, "embeddings.word_embeddings",
                                   builder->request->model->vocab_size, padding);
    builder_tie(builder, "lm_head.decoder.weight");
    Value *ids = builder_batch_input(builder, "ids");
    Value *x = graph_embedding(graph, *words, ids, NULL, padding);

    /* Every token has type 0. */
    Value *types = builder_constant(builder, "types", NULL, ids ? ids->shape.dims[0] : 1);
    if (types)
        types->shape.type = TYPE_I32;
    Value *weight = transformer_embedding(t, "embeddings.token_type_embeddings",
                                          roberta->type_vocab_size, NO_TOKEN);
    x = graph_embedding(graph, weight, types, x, NO_TOKEN);

    Value *positions = builder_batch_input(builder, "positions");
    weight = transformer_embedding(t, "embeddings.position_embeddings",
                                   roberta->max_position_embeddings, padding);
    x = graph_embedding(graph, weight, positions, x, padding);

    x = transformer_layer_norm(t, "embeddings.LayerNorm", x);
    x = builder_dropout(builder, x, roberta->hidden_dropout_prob);
    transformer_enter(t, "embeddings");
    builder_summarize(builder, "embeddings", x);
    return x;
}

/* x: [tokens, width]. The last block returns [targets, width]. */
static Value *block(const Transformer *t, const Roberta *roberta, Value *x, bool is_last)
{
    Value *q = transformer_linear(t, "attention.self.query", x, t->width);
    Value *k = transformer_linear(t, "attention.self.key", x, t->width);
    Value *v = transformer_linear(t, "attention.self.value", x, t->width);
    Value *h = transformer_attention(t, "attention.self", q, k, v); /* [tokens, width] */
    /* After the last attention no token looks at another, so only the targets go on. */
    if (is_last) {
        h = transformer_select_targets(t, h);
        x = transformer_select_targets(t, x);
        t->builder->rng.token_indices = builder_batch_input(t->builder, "row_token_indices");
    }
    Projection y = transformer_projection(t, "attention.output.dense", h, t->std);
    x = transformer_add_norm(t, "attention.output.LayerNorm", x, y).normalized;

    h = transformer_linear(t, "intermediate.dense", x, roberta->intermediate_size);
    h = transformer_activation(t, h);                         /* [tokens, inner] */
    y = transformer_projection(t, "output.dense", h, t->std); /* [tokens, width] */
    return transformer_add_norm(t, "output.LayerNorm", x, y).normalized;
}

/* x: [targets, width]. Builds all of lm_head but its matmul with the word embedding. */
static void head(ModelOutput *output, Transformer *t, Value *x)
{
    Builder *builder = t->builder;
    int first = builder->next_weight;
    t->prefix = "";
    x = transformer_linear(t, "lm_head.dense", x, t->width);
    /* Whatever hidden_act says, as in transformers. */
    x = graph_activation(builder->graph, x, ACTIVATION_GELU);
    output->values = transformer_layer_norm(t, "lm_head.layer_norm", x);
    transformer_enter(t, "lm_head");
    Shape vocabulary = SHAPE(TYPE_F32, builder->request->model->vocab_size);
    output->bias = builder_parameter(builder, "bias", vocabulary, (Initializer){0}, false);
    builder_tie(builder, "lm_head.decoder.bias");
    builder_mark_head(builder, first);
}

static bool build(ModelOutput *output, Builder *builder, const void *settings, Error *err)
{
    const Roberta *roberta = settings;
    const ModelSettings *model = builder->request->model;
    Transformer t = {
        builder,
        .width = roberta->hidden_size,
        .heads = roberta->num_attention_heads,
        .epsilon = roberta->layer_norm_eps,
        .residual_dropout = roberta->hidden_dropout_prob,
        .attention_dropout = roberta->attention_probs_dropout_prob,
        .activation = roberta->hidden_act,
    };
    if (!transformer_begin(&t, "num_attention_heads", err))
        return false;
    if (roberta->pad_token_id >= model->vocab_size)
        return settings_refuse(err, &model->origin, "pad_token_id",
                               "it is past the %" PRId64 " tokens of the vocabulary",
                               model->vocab_size);
    Value *x = embed(&output->embedding, &t, roberta);
    for (int64_t index = 0; index < roberta->num_hidden_layers; index++) {
        transformer_begin_block(&t, index);
        x = block(&t, roberta, x, index + 1 == roberta->num_hidden_layers);
        transformer_end_block(&t, index, x);
    }
    head(output, &t, x);
    return transformer_tied_head(&t, output, err);
}

static TextFormat text_format(const void *settings)
{
    const Roberta *roberta = settings;
    return (TextFormat){.length = roberta->max_position_embeddings - roberta->pad_token_id - 1,
                        .padding_id = (int32_t)roberta->pad_token_id};
}

static const TransformersFamily transformers = {
    .architecture = "RobertaForMaskedLM",
    .prefix = "roberta.",
    .blocks = "encoder.layer",
    .blocks_key = "num_hidden_layers",
    .positions_key = "max_position_embeddings",
    .positions_note = ", as RoBERTa's start after the padding id",
    .adjustable_keys = "initializer_range num_hidden_layers hidden_dropout_prob "
                       "attention_probs_dropout_prob layer_norm_eps",
    .fixed = (const FixedKey[]){{"is_causal", "false"}, {"is_decoder", "false"}, {0}},
    .default_vocab_size = 50265,
    .text_format = text_format,
};

const Family roberta_family = {
    FAMILY_FIELDS(fields),
    .input = INPUT_TOKENS,
    .default_task = "masked_lm",
    .build = build,
    .other_heads = transformer_other_heads,
    .example = TRANSFORMER_EXAMPLE(
        "sequence_length: 24, shortest_sequence: 5",
        "type: roberta, num_hidden_layers: 1, hidden_size: 64, num_attention_heads: 2,\n"
        "  intermediate_size: 64, max_position_embeddings: 32, attention_probs_dropout_prob: 0"),
    .transformers = &transformers,
};
