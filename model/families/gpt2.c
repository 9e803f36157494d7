/* GPT-2 (Radford et al., 2019), as transformers' GPT2LMHeadModel. Each sublayer follows its layer
 * norm, which is fused with the residual sum before it. */
#include "model/families/transformer.h"

#include <math.h>

typedef struct Gpt2 {
    int64_t n_layer, n_embd, n_head, n_inner, n_positions;
    Choice activation_function;
    double embd_pdrop, resid_pdrop, attn_pdrop, layer_norm_epsilon;
} Gpt2;

static const Field fields[] = {
    {FIELD(Gpt2, n_layer), .default_text = "12", COUNT_UP_TO(MAX_BLOCKS),
     .help = "The number of blocks."},
    {FIELD(Gpt2, n_embd), .default_text = "768", COUNT_UP_TO(MAX_WIDTH), .help = "The width."},
    {FIELD(Gpt2, n_head), .default_text = "12", COUNT_UP_TO(MAX_HEADS),
     .help = "The heads of attention, which must divide the width."},
    {FIELD(Gpt2, n_inner), COUNT_UP_TO(MAX_INNER),
     .help = "The width within a feed-forward layer; by default, four times n_embd."},
    {FIELD(Gpt2, n_positions), .default_text = "1024", COUNT_UP_TO(MAX_SEQUENCE),
     .help = "The rows of the table of positions, and so the longest sequence."},
    {FIELD(Gpt2, activation_function), .default_text = "gelu_new",
     .choices = transformer_activations,
     .help = "The feed-forward layers' activation. gelu is the exact one, and the next two its "
             "tanh form."},
    {FIELD(Gpt2, embd_pdrop), .default_text = "0.1", RATE,
     .help = "The rate of dropout after the embeddings."},
    {FIELD(Gpt2, resid_pdrop), .default_text = "0.1", RATE,
     .help = "The rate of dropout before each residual sum."},
    {FIELD(Gpt2, attn_pdrop), .default_text = "0.1", RATE,
     .help = "The rate of dropout within attention."},
    {FIELD(Gpt2, layer_norm_epsilon), .default_text = "1e-5", EPSILON,
     .help = "What layer norms add to the variance."},
};

/* Returns [tokens, width]. */
static Value *embed(Value **words, const Transformer *t, const Gpt2 *gpt2)
{
    Builder *builder = t->builder;
    *words = transformer_embedding(t, "wte", builder->request->model->vocab_size, NO_TOKEN);
    builder_tie(builder, "lm_head.weight");
    Value *ids = builder_batch_input(builder, "ids");
    Value *x = graph_embedding(builder->graph, *words, ids, NULL, NO_TOKEN);
    builder_summarize(builder, "embedding", x);

    Value *positions = builder_batch_input(builder, "positions");
    Value *weight = transformer_embedding(t, "wpe", gpt2->n_positions, NO_TOKEN);
    x = graph_embedding(builder->graph, weight, positions, x, NO_TOKEN);
    x = builder_dropout(builder, x, gpt2->embd_pdrop);
    builder_summarize(builder, "embedding", x);
    return x;
}

/* x: [tokens, width] */
static ResidualStream block(Transformer *t, const Gpt2 *gpt2, ResidualStream x, int64_t index)
{
    int64_t inner = gpt2->n_inner ? gpt2->n_inner : 4 * t->width;
    /* Keeps the residual stream's variance from growing with the depth. */
    double std = t->std / sqrt(2 * (double)gpt2->n_layer);

    Value *h = transformer_linear(t, "attn.c_attn", x.normalized, 3 * t->width); /* q, k and v */
    h = transformer_attention(t, "attn", h, NULL, NULL); /* [tokens, width] */
    Projection y = transformer_projection(t, "attn.c_proj", h, std);
    x = transformer_add_norm(t, "ln_2", x.sum, y);

    h = transformer_linear(t, "mlp.c_fc", x.normalized, inner); /* [tokens, inner] */
    h = transformer_activation(t, h);
    y = transformer_projection(t, "mlp.c_proj", h, std); /* [tokens, width] */

    /* The next norm is the next block's first, or the model's last. */
    bool is_last = index + 1 == gpt2->n_layer;
    t->parent = is_last ? "" : transformer_block_name(t, index + 1);
    return transformer_add_norm(t, is_last ? "ln_f" : "ln_1", x.sum, y);
}

static bool build(ModelOutput *output, Builder *builder, const void *settings, Error *err)
{
    const Gpt2 *gpt2 = settings;
    Transformer t = {
        builder,
        .width = gpt2->n_embd,
        .heads = gpt2->n_head,
        .epsilon = gpt2->layer_norm_epsilon,
        .residual_dropout = gpt2->resid_pdrop,
        .attention_dropout = gpt2->attn_pdrop,
        .activation = gpt2->activation_function,
        .is_causal = true,
        .transposed = true,
    };
    if (!transformer_begin(&t, "n_head", err))
        return false;
    ResidualStream x = {.sum = embed(&output->embedding, &t, gpt2)};
    x.normalized = transformer_layer_norm(&t, "h.0.ln_1", x.sum);
    for (int64_t index = 0; index < gpt2->n_layer; index++) {
        transformer_begin_block(&t, index);
        x = block(&t, gpt2, x, index);
        transformer_end_block(&t, index, x.sum);
    }
    output->values = transformer_select_targets(&t, x.normalized); /* [targets, width] */
    return transformer_language_head(&t, "lm_head", output, err);
}

static TextFormat text_format(const void *settings)
{
    const Gpt2 *gpt2 = settings;
    return (TextFormat){.length = gpt2->n_positions, .padding_id = NO_TOKEN};
}

static const FixedKey fixed[] = {
    {"scale_attn_weights", "true"},
    {"scale_attn_by_inverse_layer_idx", "false"},
    {"n_special", "0"},
    {"is_causal", "true"},
    {0},
};

/* GPT2Config also takes its sizes under BERT's names, and those win. */
static const char *const attribute_map[][2] = {
    {"n_embd", "hidden_size"},
    {"n_positions", "max_position_embeddings"},
    {"n_head", "num_attention_heads"},
    {"n_layer", "num_hidden_layers"},
    {0},
};

static const TransformersFamily transformers = {
    .architecture = "GPT2LMHeadModel",
    .prefix = "transformer.",
    .blocks = "h",
    .blocks_key = "n_layer",
    .positions_key = "n_positions",
    .adjustable_keys =
        "initializer_range n_layer embd_pdrop resid_pdrop attn_pdrop layer_norm_epsilon",
    .fixed = fixed,
    .attribute_map = attribute_map,
    .default_vocab_size = 50257,
    .tokenizer_style = STYLE_GPT2,
    .text_format = text_format,
};

const Family gpt2_family = {
    FAMILY_FIELDS(fields),
    .input = INPUT_TOKENS,
    .default_task = "causal_lm",
    .build = build,
    .other_heads = transformer_other_heads,
    .example = TRANSFORMER_EXAMPLE(
        "sequence_length: 16",
        "type: gpt2, n_layer: 1, n_embd: 64, n_head: 1, n_inner: 64, n_positions: 16,\n"
        "  attn_pdrop: 0"),
    .transformers = &transformers,
};
