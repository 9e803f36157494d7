/* BERT (Devlin et al., 2019) and RoBERTa (Liu et al., 2019), as transformers' models ForMaskedLM
 * and ForSequenceClassification. They differ in their positions, token types and heads. */
#include "model/families/bert_encoder.h"

typedef struct Bert {
    int64_t num_hidden_layers, hidden_size, num_attention_heads, intermediate_size;
    int64_t max_position_embeddings, type_vocab_size, pad_token_id;
    Choice hidden_act;
    double hidden_dropout_prob, attention_probs_dropout_prob, layer_norm_eps;
    OptionalNumber classifier_dropout;
} Bert;

static const Field fields[] = {
    {FIELD(Bert, num_hidden_layers), .default_text = "12", COUNT_UP_TO(MAX_BLOCKS),
     .help = "The number of blocks."},
    {FIELD(Bert, hidden_size), .default_text = "768", COUNT_UP_TO(MAX_WIDTH), .help = "The width."},
    {FIELD(Bert, num_attention_heads), .default_text = "12", COUNT_UP_TO(MAX_HEADS),
     .help = "The heads of attention, which must divide the width."},
    {FIELD(Bert, intermediate_size), .default_text = "3072", COUNT_UP_TO(MAX_INNER),
     .help = "The width within a feed-forward layer."},
    {FIELD(Bert, max_position_embeddings), .default_text = "512", COUNT_UP_TO(MAX_SEQUENCE),
     .help = "The rows of the table of positions. In roberta, those up to pad_token_id hold no "
             "token, so 512 hold 510."},
    {FIELD(Bert, type_vocab_size), .default_text = "2", COUNT_UP_TO(1024),
     .help = "The rows of the table of token types. Every token has the first, except that in bert "
             "a pair's second text has the second."},
    {FIELD(Bert, pad_token_id), .default_text = "1", .min = {CLOSED, 0},
     .max = {CLOSED, MAX_SEQUENCE}, .only = "roberta",
     .help = "The id of the tokenizer's padding token."},
    {FIELD(Bert, pad_token_id), .default_text = "0", .min = {CLOSED, 0},
     .max = {CLOSED, MAX_SEQUENCE}, .only = "bert",
     .help = "The id of the tokenizer's padding token."},
    {FIELD(Bert, hidden_act), .default_text = "gelu", .choices = transformer_activations,
     .help = "The feed-forward layers' activation. gelu is the exact one, and the next two its "
             "tanh form."},
    {FIELD(Bert, hidden_dropout_prob), .default_text = "0.1", RATE,
     .help = "The rate of dropout after the embeddings and before each residual sum."},
    {FIELD(Bert, attention_probs_dropout_prob), .default_text = "0.1", RATE,
     .help = "The rate of dropout within attention."},
    {FIELD(Bert, layer_norm_eps), .default_text = "1e-12", EPSILON,
     .help = "What layer norms add to the variance."},
    {FIELD_OF(Bert, classifier_dropout, &field_optional_number), RATE,
     .help = "The rate of dropout in a classifier's head; by default, hidden_dropout_prob."},
};

static const BertBlockNames block_names = {
    .attention = "attention.self",
    .query = "attention.self.query",
    .key = "attention.self.key",
    .value = "attention.self.value",
    .attention_output = "attention.output.dense",
    .attention_norm = "attention.output.LayerNorm",
    .inner = "intermediate.dense",
    .output = "output.dense",
    .output_norm = "output.LayerNorm",
};

static bool encode(ModelOutput *output, Transformer *t, Builder *builder, const Bert *bert,
                   const char *tied_name, Error *err)
{
    *t = (Transformer){
        builder,
        .width = bert->hidden_size,
        .heads = bert->num_attention_heads,
        .epsilon = bert->layer_norm_eps,
        .residual_dropout = bert->hidden_dropout_prob,
        .attention_dropout = bert->attention_probs_dropout_prob,
        .activation = bert->hidden_act,
    };
    BertEncoder encoder = {
        &block_names,
        tied_name,
        .blocks = bert->num_hidden_layers,
        .inner = bert->intermediate_size,
        .positions = bert->max_position_embeddings,
        .token_types = bert->type_vocab_size,
        .pad_token = bert->pad_token_id,
        .attention_output_dropout = bert->hidden_dropout_prob,
    };
    return transformer_begin(t, "num_attention_heads", err) &&
           bert_encode(output, t, &encoder, err);
}

static Value *head_dropout(Builder *builder, const Bert *bert, Value *x)
{
    OptionalNumber own = bert->classifier_dropout;
    return builder_dropout(builder, x, own.is_given ? own.value : bert->hidden_dropout_prob);
}

static bool build_bert(ModelOutput *output, Builder *builder, const void *settings, Error *err)
{
    static const BertLanguageHead head = {"cls.predictions.transform.dense",
                                          "cls.predictions.transform.LayerNorm", "cls.predictions",
                                          "cls.predictions.decoder.bias"};
    Transformer t;
    if (!encode(output, &t, builder, settings, "cls.predictions.decoder.weight", err))
        return false;
    if (!builder->request->model->classes)
        return bert_language_head(output, &t, head, err);
    Value *x =
        transformer_linear(&t, "pooler.dense", output->values, t.width); /* [samples, width] */
    x = graph_activation(builder->graph, x, ACTIVATION_TANH);
    x = head_dropout(builder, settings, x);
    bert_classify(output, &t, "classifier", x);
    return true;
}

static bool build_roberta(ModelOutput *output, Builder *builder, const void *settings, Error *err)
{
    static const BertLanguageHead head = {"lm_head.dense", "lm_head.layer_norm", "lm_head",
                                          "lm_head.decoder.bias"};
    Transformer t;
    if (!encode(output, &t, builder, settings, "lm_head.decoder.weight", err))
        return false;
    if (!builder->request->model->classes) {
        /* Whatever hidden_act says, as in transformers. */
        t.activation = words_find(transformer_activations, "gelu");
        return bert_language_head(output, &t, head, err);
    }
    t.prefix = "";
    Value *x = head_dropout(builder, settings, output->values); /* [samples, width] */
    x = transformer_linear(&t, "classifier.dense", x, t.width);
    x = graph_activation(builder->graph, x, ACTIVATION_TANH);
    x = head_dropout(builder, settings, x);
    bert_classify(output, &t, "classifier.out_proj", x);
    return true;
}

static TextFormat bert_format(const void *settings)
{
    const Bert *bert = settings;
    return (TextFormat){.length = bert->max_position_embeddings, .padding_id = NO_TOKEN};
}

static TextFormat roberta_format(const void *settings)
{
    const Bert *roberta = settings;
    return (TextFormat){.length = roberta->max_position_embeddings - roberta->pad_token_id - 1,
                        .padding_id = (int32_t)roberta->pad_token_id};
}

static const char adjustable_keys[] =
    "initializer_range num_hidden_layers hidden_dropout_prob attention_probs_dropout_prob "
    "layer_norm_eps classifier_dropout";
static const FixedKey fixed[] = {{"is_causal", "false"}, {"is_decoder", "false"}, {0}};

static const TransformersFamily bert_transformers = {
    .architecture = "BertForMaskedLM",
    .classifier_architecture = "BertForSequenceClassification",
    .language_head = "cls.predictions.*",
    .prefix = "bert.",
    .blocks = "encoder.layer",
    .blocks_key = "num_hidden_layers",
    .positions_key = "max_position_embeddings",
    .adjustable_keys = adjustable_keys,
    .fixed = fixed,
    .default_vocab_size = 30522,
    .tokenizer_style = STYLE_BERT,
    .takes_token_types = true,
    .text_format = bert_format,
};

static const TransformersFamily roberta_transformers = {
    .architecture = "RobertaForMaskedLM",
    .classifier_architecture = "RobertaForSequenceClassification",
    .language_head = "lm_head.*",
    .prefix = "roberta.",
    .blocks = "encoder.layer",
    .blocks_key = "num_hidden_layers",
    .positions_key = "max_position_embeddings",
    .positions_note = ", as RoBERTa's start after the padding id",
    .adjustable_keys = adjustable_keys,
    .fixed = fixed,
    .default_vocab_size = 50265,
    .tokenizer_style = STYLE_ROBERTA,
    .text_format = roberta_format,
};

#define TINY_SIZES                                                                            \
    "num_hidden_layers: 1, hidden_size: 64, num_attention_heads: 2, intermediate_size: 64,\n" \
    "  max_position_embeddings: 32, attention_probs_dropout_prob: 0"

const Family bert_family = {
    FAMILY_FIELDS(fields),
    BERT_FAMILY,
    .build = build_bert,
    .example = TRANSFORMER_EXAMPLE("sequence_length: 24, shortest_sequence: 5, classes: 3",
                                   "type: bert, " TINY_SIZES),
    .transformers = &bert_transformers,
};

const Family roberta_family = {
    FAMILY_FIELDS(fields),
    BERT_FAMILY,
    .build = build_roberta,
    .example = TRANSFORMER_EXAMPLE("sequence_length: 24, shortest_sequence: 5",
                                   "type: roberta, " TINY_SIZES),
    .transformers = &roberta_transformers,
};
