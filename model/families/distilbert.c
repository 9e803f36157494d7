/* DistilBERT (Sanh et al., 2019), as transformers' DistilBertForMaskedLM and
 * DistilBertForSequenceClassification. It is BERT without token types, and without dropout after
 * attention's output. */
#include "model/families/bert_encoder.h"

typedef struct DistilBert {
    int64_t n_layers, dim, n_heads, hidden_dim, max_position_embeddings, pad_token_id;
    Choice activation;
    double dropout, attention_dropout, seq_classif_dropout;
} DistilBert;

static const Field fields[] = {
    {FIELD(DistilBert, n_layers), .default_text = "6", COUNT_UP_TO(MAX_BLOCKS),
     .help = "The number of blocks."},
    {FIELD(DistilBert, dim), .default_text = "768", COUNT_UP_TO(MAX_WIDTH), .help = "The width."},
    {FIELD(DistilBert, n_heads), .default_text = "12", COUNT_UP_TO(MAX_HEADS),
     .help = "The heads of attention, which must divide the width."},
    {FIELD(DistilBert, hidden_dim), .default_text = "3072", COUNT_UP_TO(MAX_INNER),
     .help = "The width within a feed-forward layer."},
    {FIELD(DistilBert, max_position_embeddings), .default_text = "512", COUNT_UP_TO(MAX_SEQUENCE),
     .help = "The rows of the table of positions, and so the longest sequence."},
    {FIELD(DistilBert, pad_token_id), .default_text = "0", .min = {CLOSED, 0},
     .max = {CLOSED, MAX_SEQUENCE}, .help = "The id of the tokenizer's padding token."},
    {FIELD(DistilBert, activation), .default_text = "gelu", .choices = transformer_activations,
     .help = "The feed-forward layers' activation. gelu is the exact one, and the next two its "
             "tanh form."},
    {FIELD(DistilBert, dropout), .default_text = "0.1", RATE,
     .help = "The rate of dropout after the embeddings and after each feed-forward layer."},
    {FIELD(DistilBert, attention_dropout), .default_text = "0.1", RATE,
     .help = "The rate of dropout within attention."},
    {FIELD(DistilBert, seq_classif_dropout), .default_text = "0.2", RATE,
     .help = "The rate of dropout in a classifier's head."},
};

static const BertBlockNames block_names = {
    .attention = "attention",
    .query = "attention.q_lin",
    .key = "attention.k_lin",
    .value = "attention.v_lin",
    .attention_output = "attention.out_lin",
    .attention_norm = "sa_layer_norm",
    .inner = "ffn.lin1",
    .output = "ffn.lin2",
    .output_norm = "output_layer_norm",
};

static bool build(ModelOutput *output, Builder *builder, const void *settings, Error *err)
{
    static const BertLanguageHead head = {"vocab_transform", "vocab_layer_norm", "vocab_projector",
                                          NULL};
    const DistilBert *distil = settings;
    Transformer t = {
        builder,
        .width = distil->dim,
        .heads = distil->n_heads,
        .epsilon = 1e-12,
        .residual_dropout = distil->dropout,
        .attention_dropout = distil->attention_dropout,
        .activation = distil->activation,
    };
    BertEncoder encoder = {
        &block_names,
        .tied_name = "vocab_projector.weight",
        .blocks = distil->n_layers,
        .inner = distil->hidden_dim,
        .positions = distil->max_position_embeddings,
        .pad_token = distil->pad_token_id,
    };
    if (!transformer_begin(&t, "n_heads", err) || !bert_encode(output, &t, &encoder, err))
        return false;
    if (!builder->request->model->classes)
        return bert_language_head(output, &t, head, err);
    t.prefix = "";
    Value *x =
        transformer_linear(&t, "pre_classifier", output->values, t.width); /* [samples, width] */
    x = graph_activation(builder->graph, x, ACTIVATION_RELU);
    x = builder_dropout(builder, x, distil->seq_classif_dropout);
    bert_classify(output, &t, "classifier", x);
    return true;
}

static TextFormat text_format(const void *settings)
{
    const DistilBert *distil = settings;
    return (TextFormat){.length = distil->max_position_embeddings, .padding_id = NO_TOKEN};
}

/* DistilBertConfig also takes its sizes under BERT's names. */
static const char *const attribute_map[][2] = {
    {"dim", "hidden_size"},
    {"n_heads", "num_attention_heads"},
    {"n_layers", "num_hidden_layers"},
    {0},
};

static const TransformersFamily transformers = {
    .architecture = "DistilBertForMaskedLM",
    .classifier_architecture = "DistilBertForSequenceClassification",
    .language_head = "vocab_*",
    .prefix = "distilbert.",
    .blocks = "transformer.layer",
    .blocks_key = "n_layers",
    .positions_key = "max_position_embeddings",
    .adjustable_keys = "initializer_range n_layers dropout attention_dropout seq_classif_dropout",
    .fixed = (const FixedKey[]){{"is_causal", "false"},
                                {"is_decoder", "false"},
                                {"sinusoidal_pos_embds", "false"},
                                {0}},
    .attribute_map = attribute_map,
    .default_vocab_size = 30522,
    .tokenizer_style = STYLE_BERT,
    .text_format = text_format,
};

const Family distilbert_family = {
    FAMILY_FIELDS(fields),
    BERT_FAMILY,
    .build = build,
    .example =
        TRANSFORMER_EXAMPLE("sequence_length: 24, shortest_sequence: 5, classes: 2",
                            "type: distilbert, n_layers: 1, dim: 64, n_heads: 2, hidden_dim: 64,\n"
                            "  max_position_embeddings: 24, attention_dropout: 0"),
    .example_is_large = true,
    .transformers = &transformers,
};
