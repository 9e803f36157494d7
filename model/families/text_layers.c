/* `model.type: text_layers`: the recipe lists the layers of a causal language model. */
#include "model/families/transformer.h"
#include "model/layers/list.h"

#include <inttypes.h>

typedef struct TextLayers {
    LayerList list;
    int64_t positions;
} TextLayers;

static const Field fields[] = {
    {FIELD(LayerList, layers), .required = true, .variants = layer_kinds,
     .help = "The layers in order, from a token_embedding on. Its weight is also the head, which "
             "scores the next token from the last layer's features."},
    BLOCKS_FIELD,
    {FIELD(TextLayers, positions), .default_text = "256", COUNT_UP_TO(MAX_SEQUENCE),
     .help = "The rows of a position_embedding, and so the longest sequence."},
};

static bool build(ModelOutput *output, Builder *builder, const void *settings, Error *err)
{
    const Origin *origin = &builder->request->model->origin;
    builder->has_token_rows = true;
    builder->rng.token_indices = builder_batch_input(builder, "token_indices");
    Value *x; /* [tokens, features] */
    if (!layer_list_build(&x, builder, builder_batch_input(builder, "ids"), settings, err))
        return false;
    if (layout_of(builder, x->shape) == LAYOUT_IDS)
        return settings_refuse(err, origin, "layers", "it is empty; start with token_embedding");

    /* No other layer takes ids, so the first node is that look-up. */
    output->embedding = builder->graph->nodes[0]->in[0];
    int64_t features = shape_columns(output->embedding->shape);
    if (shape_columns(x->shape) != features)
        return settings_refuse(err, origin, "layers",
                               "the last layer gives %" PRId64 " features, and the head is the "
                               "token_embedding of %" PRId64 "; end with linear: %" PRId64,
                               shape_columns(x->shape), features, features);
    Transformer t = {.builder = builder};
    output->values = transformer_select_targets(&t, x);
    return transformer_language_head(&t, "lm_head", output, err);
}

static TextFormat text_format(const void *settings)
{
    const TextLayers *model = settings;
    return (TextFormat){.length = model->positions, .padding_id = NO_TOKEN};
}

/* transformers has no such model, but a run's config.json and tokenizer keep its form. */
static const TransformersFamily transformers = {
    .architecture = "TextLayers",
    .positions_key = "positions",
    .adjustable_keys = "initializer_range",
    .default_vocab_size = 8192,
    .tokenizer_style = STYLE_GPT2,
    .text_format = text_format,
};

const Family text_layers_family = {
    FAMILY_FIELDS(fields),
    .input = INPUT_TOKENS,
    .default_task = "causal_lm",
    .build = build,
    .structure_key = "layers",
    .example = TRANSFORMER_EXAMPLE(
        "sequence_length: 8",
        "type: text_layers, positions: 8, layers: [token_embedding: 16, position_embedding,\n"
        "  residual: [rms_norm, attention: 2], rms_norm]"),
    .example_is_large = true,
    .transformers = &transformers,
};
