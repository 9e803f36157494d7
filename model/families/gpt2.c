/* GPT2LMHeadModel: each sublayer follows its norm, which is built with the sum before it. Matrices
 * are [inputs, outputs], as transformers' Conv1D stores them. */
#include "model/families/transformer.h"

#include <inttypes.h>
#include <math.h>

#define LAYER "h.%" PRId64

static Value *linear(const Transformer *gpt2, Value *x, int64_t outputs)
{
    Graph *graph = gpt2->builder->graph;
    Value *matrix = transformer_matrix(gpt2, gpt2->width, outputs, gpt2->std);
    Value *y = graph_matmul(graph, x, matrix, (MatmulParameters){0});
    return graph_bias(graph, y, transformer_bias(gpt2, outputs));
}

/* Back into the stream, whose variance the smaller start keeps from growing with the depth. */
static Value *project(Value **bias, const Transformer *gpt2, Value *x, int64_t inputs)
{
    double sums = 2 * (double)gpt2->builder->request->model->n_layer;
    Value *matrix = transformer_matrix(gpt2, inputs, gpt2->width, gpt2->std / sqrt(sums));
    *bias = transformer_bias(gpt2, gpt2->width);
    return graph_matmul(gpt2->builder->graph, x, matrix, (MatmulParameters){0});
}

static ResidualStream embed(Value **words, const Transformer *gpt2, const ModelSettings *settings)
{
    Builder *builder = gpt2->builder;
    Graph *graph = builder->graph;
    transformer_enter(gpt2, "wte");
    *words = transformer_table(gpt2, settings->vocab_size, NO_TOKEN);
    builder_tie(builder, "lm_head.weight");
    Value *x = graph_embedding(graph, *words, builder_batch_input(builder, "ids", BATCH_INPUTS),
                               NULL, NO_TOKEN);
    transformer_summarize(gpt2, "embedding", x);

    transformer_enter(gpt2, "wpe");
    Value *positions = builder_batch_input(builder, "positions", BATCH_POSITIONS);
    x = graph_embedding(graph, transformer_table(gpt2, settings->n_positions, NO_TOKEN), positions,
                        x, NO_TOKEN);
    x = builder_dropout(builder, x, settings->embd_pdrop);
    transformer_summarize(gpt2, "embedding", x);

    transformer_enter(gpt2, "h.0.ln_1");
    return (ResidualStream){x, x ? builder_layer_norm(builder, x, gpt2->epsilon) : NULL};
}

static ResidualStream attend(const Transformer *gpt2, ResidualStream stream, int64_t layer)
{
    transformer_enter(gpt2, LAYER ".attn.c_attn", layer);
    Value *y = linear(gpt2, stream.normalized, 3 * gpt2->width);
    transformer_enter(gpt2, LAYER ".attn", layer);
    y = transformer_attend(gpt2, y, NULL, NULL);
    transformer_enter(gpt2, LAYER ".attn.c_proj", layer);
    Value *bias;
    y = project(&bias, gpt2, y, gpt2->width);
    transformer_enter(gpt2, LAYER ".ln_2", layer);
    return transformer_join(gpt2, y, bias, stream.sum);
}

static ResidualStream feed_forward(const Transformer *gpt2, ResidualStream stream, int64_t layer)
{
    const ModelSettings *settings = gpt2->builder->request->model;
    int64_t inner = settings->n_inner ? settings->n_inner : 4 * gpt2->width;
    transformer_enter(gpt2, LAYER ".mlp.c_fc", layer);
    Value *y = transformer_activate(gpt2, linear(gpt2, stream.normalized, inner));
    transformer_enter(gpt2, LAYER ".mlp.c_proj", layer);
    Value *bias;
    y = project(&bias, gpt2, y, inner);
    if (layer + 1 < settings->n_layer)
        transformer_enter(gpt2, LAYER ".ln_1", layer + 1);
    else
        transformer_enter(gpt2, "ln_f");
    return transformer_join(gpt2, y, bias, stream.sum);
}

static bool build(Features *features, Builder *builder, Error *err)
{
    builder->where.token_indices = builder_batch_input(builder, "seats", BATCH_TOKEN_INDICES);
    const ModelSettings *settings = builder->request->model;
    const Transformer gpt2 = {
        builder,
        .prefix = "transformer.",
        .width = settings->n_embd,
        .heads = settings->n_head,
        .std = settings->initializer_range,
        .epsilon = settings->layer_norm_epsilon,
        .residual_dropout = settings->resid_pdrop,
        .attention_dropout = settings->attn_pdrop,
        .activation = settings->activation_function,
    };
    if (!transformer_check(&gpt2, "n_head", err))
        return false;
    Value *words;
    ResidualStream stream = embed(&words, &gpt2, settings);
    for (int64_t layer = 0; layer < settings->n_layer; layer++) {
        transformer_begin_block(&gpt2, layer);
        stream = feed_forward(&gpt2, attend(&gpt2, stream, layer), layer);
        transformer_enter(&gpt2, LAYER, layer);
        transformer_summarize(&gpt2, "block", stream.sum);
    }
    transformer_begin_block(&gpt2, -1);
    *features =
        transformer_tied_head(&gpt2, transformer_targets(&gpt2, stream.normalized), words, NULL);
    return true;
}

const Family gpt2_family = {.input = INPUT_TOKENS, .usual_task = "causal_lm", .build = build};
