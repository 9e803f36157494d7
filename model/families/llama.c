/* Llama (Touvron et al., 2023), as transformers' LlamaForCausalLM: RMSNorm before each sublayer,
 * rotary positions, grouped-query attention and SwiGLU. Qwen2 adds biases to the queries, keys and
 * values; Qwen3 normalizes each head's queries and keys instead. */
#include "model/families/llama_config.h"
#include "model/families/transformer.h"

#include <inttypes.h>

typedef struct Llama {
    int64_t num_hidden_layers, hidden_size, intermediate_size;
    int64_t num_attention_heads, num_key_value_heads, head_dim, max_position_embeddings;
    double rope_theta;
    Llama3Scaling rope_scaling;
    double rms_norm_eps, attention_dropout;
    bool tie_word_embeddings, attention_bias, mlp_bias;

    /* These follow from the type. */
    bool qkv_bias, qk_norm;
} Llama;

#define INNER_HELP "The width within a feed-forward layer."
#define HEAD_HELP "The size of a head, which must be even"
#define POSITIONS_HELP "The longest sequence that the model is meant for."
#define POSITIONS_RANGE COUNT_UP_TO(1 << 24)

static const Field fields[] = {
    {FIELD(Llama, num_hidden_layers), .default_text = "32", COUNT_UP_TO(MAX_BLOCKS),
     .help = "The number of blocks."},
    {FIELD(Llama, hidden_size), .default_text = "4096", COUNT_UP_TO(MAX_WIDTH),
     .help = "The width."},
    {FIELD(Llama, intermediate_size), .default_text = "11008", COUNT_UP_TO(MAX_INNER),
     .only = "llama", .help = INNER_HELP},
    {FIELD(Llama, intermediate_size), .default_text = "22016", COUNT_UP_TO(MAX_INNER),
     .only = "qwen2 qwen3", .help = INNER_HELP},
    {FIELD(Llama, num_attention_heads), .default_text = "32", COUNT_UP_TO(MAX_HEADS),
     .help = "The heads of the queries."},
    {FIELD(Llama, num_key_value_heads), COUNT_UP_TO(MAX_HEADS),
     .help = "The heads of the keys and values, which must divide those of the queries; by "
             "default, as many."},
    {FIELD(Llama, head_dim), COUNT_UP_TO(MAX_WIDTH), .only = "llama qwen2",
     .help = HEAD_HELP "; by default, hidden_size over num_attention_heads."},
    {FIELD(Llama, head_dim), .default_text = "128", COUNT_UP_TO(MAX_WIDTH), .only = "qwen3",
     .help = HEAD_HELP "."},
    {FIELD(Llama, max_position_embeddings), .default_text = "2048", POSITIONS_RANGE,
     .only = "llama", .help = POSITIONS_HELP},
    {FIELD(Llama, max_position_embeddings), .default_text = "32768", POSITIONS_RANGE,
     .only = "qwen2 qwen3", .help = POSITIONS_HELP},
    {FIELD(Llama, rope_theta), .default_text = "10000", .min = {CLOSED, 1}, .max = {CLOSED, 1e12},
     .help = "The base of the rotary positions' wavelengths."},
    {FIELD_OF(Llama, rope_scaling, &field_rope_scaling), .section = &rope_scaling_section,
     .known_as = "rope_parameters"},
    {FIELD(Llama, rms_norm_eps), .default_text = "1e-6", EPSILON,
     .help = "What RMSNorm adds to the mean square."},
    {FIELD(Llama, attention_dropout), .default_text = "0", RATE,
     .help = "The rate of dropout within attention."},
    {FIELD(Llama, tie_word_embeddings), .default_text = "false",
     .help = "Whether the head's weight is the embedding."},
    {FIELD(Llama, attention_bias), .default_text = "false", .only = "llama qwen3",
     .help = "Whether attention's four linear layers have biases."},
    {FIELD(Llama, mlp_bias), .default_text = "false", .only = "llama",
     .help = "Whether the feed-forward layers have biases."},
};

static Value *linear(const Transformer *t, const char *name, Value *x, int64_t features, bool bias)
{
    Initializer normal = {.spread = t->std, .is_normal = true};
    transformer_enter(t, name);
    return builder_linear(t->builder, x, features,
                          (LayerOptions){.no_bias = !bias, .initializer = &normal});
}

static Value *norm_weight(const Transformer *t, const char *name, int64_t features)
{
    transformer_enter(t, name);
    Initializer ones = {.centre = 1};
    return builder_parameter(t->builder, "weight", SHAPE(TYPE_F32, features), ones, false);
}

/* Normalizes each run of `features` columns by itself: a whole row, or a head. */
static Value *rms_norm(const Transformer *t, const char *name, Value *x, int64_t features)
{
    Graph *graph = t->builder->graph;
    Value *weight = norm_weight(t, name, features);
    if (graph->failed || shape_columns(x->shape) == features)
        return graph_rms_norm(graph, x, weight, (float)t->epsilon);
    Shape heads = SHAPE(TYPE_F32, shape_elements(x->shape) / features, features);
    Value *y = graph_rms_norm(graph, graph_reshape(graph, x, heads), weight, (float)t->epsilon);
    return graph_reshape(graph, y, x->shape);
}

/* residual + y, and the RMSNorm `name` of that sum, as one fused operator. */
static ResidualStream add_norm(const Transformer *t, const char *name, Value *residual, Value *y)
{
    Value *weight = norm_weight(t, name, t->width);
    const Node *node = graph_residual_rms_norm(t->builder->graph, y, residual, weight,
                                               t->builder->rng, (float)t->epsilon);
    return (ResidualStream){node->out[1], node->out[0]};
}

/* x: [tokens, width] -> [tokens, heads * head_size] */
static Value *attention(const Transformer *t, const Llama *llama, Value *x)
{
    int64_t kv_width = llama->num_key_value_heads * t->head_size;
    Value *q = linear(t, "self_attn.q_proj", x, t->heads * t->head_size, llama->qkv_bias);
    Value *k = linear(t, "self_attn.k_proj", x, kv_width, llama->qkv_bias);
    Value *v = linear(t, "self_attn.v_proj", x, kv_width, llama->qkv_bias);
    if (llama->qk_norm) {
        q = rms_norm(t, "self_attn.q_norm", q, t->head_size);
        k = rms_norm(t, "self_attn.k_norm", k, t->head_size);
    }
    return transformer_attention(t, "self_attn", q, k, v); /* rotates q and k */
}

/* x: [tokens, width] -> [tokens, width] */
static Value *mlp(const Transformer *t, const Llama *llama, Value *x)
{
    int64_t inner = llama->intermediate_size;
    Value *gate = linear(t, "mlp.gate_proj", x, inner, llama->mlp_bias);
    Value *up = linear(t, "mlp.up_proj", x, inner, llama->mlp_bias);
    Value *h = graph_swiglu(t->builder->graph, gate, up); /* silu(gate) * up: [tokens, inner] */
    return linear(t, "mlp.down_proj", h, t->width, llama->mlp_bias);
}

/* x: [tokens, width]. The last block returns [targets, width]. */
static ResidualStream block(Transformer *t, const Llama *llama, ResidualStream x, int64_t index)
{
    bool is_last = index + 1 == llama->num_hidden_layers;
    Value *h = attention(t, llama, x.normalized);
    if (is_last)
        transformer_keep_targets(t, &h, &x.sum);
    h = linear(t, "self_attn.o_proj", h, t->width, llama->attention_bias);
    x = add_norm(t, "post_attention_layernorm", x.sum, h);
    h = mlp(t, llama, x.normalized);

    /* The next norm is the next block's first, or the model's last. */
    t->parent = is_last ? "" : transformer_block_name(t, index + 1);
    return add_norm(t, is_last ? "norm" : "input_layernorm", x.sum, h);
}

static bool resolve_heads(Transformer *t, Llama *llama, Error *err)
{
    const Origin *origin = &t->builder->request->model->origin;
    if (!t->head_size)
        t->head_size = t->width / t->heads;
    if (t->head_size % 2)
        return settings_refuse(err, origin, llama->head_dim ? "head_dim" : "num_attention_heads",
                               "a head has %" PRId64 " features, and rotary positions turn them in "
                               "pairs; set head_dim to an even number",
                               t->head_size);
    if (!llama->num_key_value_heads)
        llama->num_key_value_heads = t->heads;
    int64_t divisor = llama->num_key_value_heads;
    while (t->heads % divisor)
        divisor--;
    return divisor == llama->num_key_value_heads ||
           settings_refuse(err, origin, "num_key_value_heads",
                           "%" PRId64 " heads do not divide the %" PRId64
                           " of the queries; try %" PRId64,
                           llama->num_key_value_heads, t->heads, divisor);
}

static bool build(ModelOutput *output, Builder *builder, Llama llama, Error *err)
{
    Transformer t = {
        builder,
        .width = llama.hidden_size,
        .heads = llama.num_attention_heads,
        .head_size = llama.head_dim,
        .epsilon = llama.rms_norm_eps,
        .attention_dropout = llama.attention_dropout,
        .is_causal = true,
    };
    if (!transformer_begin(&t, "num_attention_heads", err) || !resolve_heads(&t, &llama, err))
        return false;
    int64_t vocabulary = builder->request->model->vocab_size;
    Value *words = transformer_embedding(&t, "embed_tokens", vocabulary, NO_TOKEN);
    if (llama.tie_word_embeddings)
        builder_tie(builder, "lm_head.weight");
    Value *ids = builder_batch_input(builder, "ids");
    ResidualStream x = {.sum = graph_embedding(builder->graph, words, ids, NULL, NO_TOKEN)};
    builder_summarize(builder, "embedding", x.sum); /* [tokens, width] */

    t.rotary =
        builder_rotary_table(builder, &(Rotary){t.head_size, llama.rope_theta, llama.rope_scaling});
    x.normalized = rms_norm(&t, "layers.0.input_layernorm", x.sum, t.width);
    for (int64_t index = 0; index < llama.num_hidden_layers; index++) {
        transformer_begin_block(&t, index);
        x = block(&t, &llama, x, index);
        transformer_end_block(&t, index, x.sum);
    }

    t.prefix = "";
    output->values = x.normalized; /* [targets, width] */
    output->embedding = llama.tie_word_embeddings
                            ? words
                            : transformer_embedding(&t, "lm_head", vocabulary, NO_TOKEN);
    return transformer_language_head(&t, "lm_head", output, err);
}

static bool build_llama(ModelOutput *output, Builder *builder, const void *settings, Error *err)
{
    Llama llama = *(const Llama *)settings;
    llama.qkv_bias = llama.attention_bias;
    return build(output, builder, llama, err);
}

static bool build_qwen2(ModelOutput *output, Builder *builder, const void *settings, Error *err)
{
    Llama qwen = *(const Llama *)settings;
    qwen.qkv_bias = true;
    return build(output, builder, qwen, err);
}

static bool build_qwen3(ModelOutput *output, Builder *builder, const void *settings, Error *err)
{
    Llama qwen = *(const Llama *)settings;
    qwen.qkv_bias = qwen.attention_bias;
    qwen.qk_norm = true;
    return build(output, builder, qwen, err);
}

static TextFormat text_format(const void *settings)
{
    const Llama *llama = settings;
    return (TextFormat){.length = smaller(llama->max_position_embeddings, MAX_SEQUENCE),
                        .padding_id = NO_TOKEN};
}

static void write_config(json_t *config, const void *settings)
{
    llama_config_write(config, &((const Llama *)settings)->rope_scaling);
}

#define TRANSFORMERS(class_name, vocabulary)                                                       \
    &(const TransformersFamily)                                                                    \
    {                                                                                              \
        .architecture = (class_name), .prefix = "model.", .blocks = "layers",                      \
        .blocks_key = "num_hidden_layers", .positions_key = "max_position_embeddings",             \
        .usual_length = 1024,                                                                      \
        .adjustable_keys = "initializer_range num_hidden_layers max_position_embeddings "          \
                           "rope_theta rms_norm_eps attention_dropout",                            \
        .fixed = llama_fixed_keys, .read_config = llama_config_read, .write_config = write_config, \
        .default_vocab_size = (vocabulary), .tokenizer_style = STYLE_GPT2,                         \
        .text_format = text_format                                                                 \
    }

#define FAMILY(type, keys)                                                                     \
    FAMILY_FIELDS(fields),                                                                     \
        .input = INPUT_TOKENS, .default_task = "causal_lm", .build = build_##type,             \
        .other_heads = transformer_other_heads,                                                \
        .example = TRANSFORMER_EXAMPLE(                                                        \
            "sequence_length: 16",                                                             \
            "type: " #type ", num_hidden_layers: 1, hidden_size: 32, intermediate_size: 48,\n" \
            "  num_attention_heads: 2, num_key_value_heads: 1, " keys)

const Family llama_family = {FAMILY(llama, "head_dim: 64"),
                             .transformers = TRANSFORMERS("LlamaForCausalLM", 32000)};
const Family qwen2_family = {FAMILY(qwen2, "tie_word_embeddings: true"), .example_is_large = true,
                             .transformers = TRANSFORMERS("Qwen2ForCausalLM", 151936)};
const Family qwen3_family = {FAMILY(qwen3, "head_dim: 8"), .example_is_large = true,
                             .transformers = TRANSFORMERS("Qwen3ForCausalLM", 151936)};
