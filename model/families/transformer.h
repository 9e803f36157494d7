/* Parts of the transformers. The language families have the structure, names and initializers of
 * that library. After a failure of the graph they pass NULL along. */
#pragma once

#include "model/builder.h"
#include "model/rotary_table.h"

/* For the families' tables of settings. */
#define COUNT_UP_TO(most) .min = {CLOSED, 1}, .max = {CLOSED, most}
#define RATE .min = {CLOSED, 0}, .max = {OPEN, 1}
#define EPSILON .min = {CLOSED, 1e-30}, .max = {CLOSED, 1}
enum { MAX_BLOCKS = 256, MAX_WIDTH = 1 << 15, MAX_HEADS = 1 << 10, MAX_INNER = 1 << 18 };
extern const char *const transformer_activations[], *const transformer_other_heads[];

/* A Family.example. With larger starting weights, attention is far from uniform and all its
 * gradients count. */
#define TRANSFORMER_EXAMPLE(lengths, model)                                    \
    "data: {format: synthetic_tokens, samples: 20, valid: 20%, " lengths "}\n" \
    "model: {vocab_size: 70, initializer_range: 0.15, " model "}\n"            \
    "batch: {global: 4}\n"                                                     \
    "optimizer: {type: adamw, weight_decay: 0.1}\n"

typedef struct Transformer {
    Builder *builder;
    int64_t width;
    int64_t heads;
    int64_t head_size; /* 0 for width / heads */
    Value *rotary;     /* from builder_rotary_table; NULL without rotary positions */
    double epsilon;
    double residual_dropout;
    double attention_dropout;
    Choice activation; /* among transformer_activations */
    bool is_causal;
    bool transposed; /* as in LayerOptions */

    /* Set by transformer_begin. A module named "attn" below is PREFIX + PARENT + "attn". */
    const char *prefix;
    const char *parent;
    double std; /* of the initial weights */
} Transformer;

/* Without a head_size, refuses heads that do not divide the width, and blames `heads_key`. */
bool transformer_check_heads(const Transformer *t, const char *heads_key, Error *err);
/* Begins a language model, with that check. */
bool transformer_begin(Transformer *t, const char *heads_key, Error *err);

/* Makes the module of this name the builder's scope. */
void transformer_enter(const Transformer *t, const char *name);

/* Between these, names are within block `index`, which model.recompute computes again as a whole.
 */
void transformer_begin_block(Transformer *t, int64_t index);
void transformer_end_block(Transformer *t, int64_t index, const Value *output);
/* The `parent` of that block's modules: "h.3." */
const char *transformer_block_name(const Transformer *t, int64_t index);

/* Declares an embedding's weight, [rows, width]. Row `padding`, unless NO_TOKEN, starts as zeros.
 */
Value *transformer_embedding(const Transformer *t, const char *name, int64_t rows, int32_t padding);

Value *transformer_linear(const Transformer *t, const char *name, Value *x, int64_t features);
Value *transformer_layer_norm(const Transformer *t, const char *name, Value *x);
Value *transformer_activation(const Transformer *t, Value *x);
/* q is [tokens, heads * head size], as the result is. k and v may have fewer heads (grouped-query
 * attention), and are NULL where q holds all three. With t->rotary, q and k are rotated first. */
Value *transformer_attention(const Transformer *t, const char *name, Value *q, Value *k, Value *v);

/* A sublayer's last linear layer, back to the width. transformer_add_norm adds its bias. */
typedef struct Projection {
    Value *matmul;
    Value *bias;
} Projection;

Projection transformer_projection(const Transformer *t, const char *name, Value *x, double std);

typedef struct ResidualStream {
    Value *sum;
    Value *normalized;
} ResidualStream;

/* residual + dropout(y), and the layer norm `name` of that sum, as one fused operator. */
ResidualStream transformer_add_norm(const Transformer *t, const char *name, Value *residual,
                                    Projection y);

/* [tokens, width] -> [targets, width]: keeps the rows that have a target. */
Value *transformer_select_targets(const Transformer *t, Value *x);

/* After the last attention no token looks at another, so only the targets go on: the same for its
 * result and for the residual. */
void transformer_keep_targets(const Transformer *t, Value **attended, Value **residual);

/* Adds the plan's row for a head over the vocabulary, and reports a failed graph. */
bool transformer_language_head(const Transformer *t, const char *name, const ModelOutput *output,
                               Error *err);
