/* The language models, with the structure, names and starting values that transformers gives them.
 * Each builds the whole forward graph, its loss included, and checks once for a failure. */
#pragma once

#include "model/builder.h"

typedef struct Transformer {
    Builder *builder;
    const char *prefix; /* of the names of all but the head */
    int64_t width;
    int64_t heads;
    double std; /* of the starting weights */
    double epsilon;
    double residual_dropout;
    double attention_dropout;
    Choice activation;
} Transformer;

/* `heads_key` is the setting to blame. */
bool transformer_check(const Transformer *transformer, const char *heads_key, Error *err);

/* Makes the module of this name, after the prefix, the current one. */
void transformer_enter(const Transformer *transformer, const char *format, ...) PRINTF_LIKE(2);

/* These three declare a weight of the current module. `padding` is a row of zeros, or NO_TOKEN. */
Value *transformer_table(const Transformer *transformer, int64_t rows, int32_t padding);
Value *transformer_matrix(const Transformer *transformer, int64_t rows, int64_t columns,
                          double std);
Value *transformer_bias(const Transformer *transformer, int64_t features);

Value *transformer_activate(const Transformer *transformer, Value *x);
Value *transformer_attend(const Transformer *transformer, Value *q, Value *k, Value *v);

/* The residual stream, and its layer norm. */
typedef struct ResidualStream {
    Value *sum;
    Value *normalized;
} ResidualStream;

/* Adds a sublayer's last product to `residual`, after its bias and dropout. The current module is
 * the norm. */
ResidualStream transformer_join(const Transformer *transformer, Value *product, Value *bias,
                                Value *residual);

/* Begins block `index`, from 0, or with a negative one what follows the last. */
void transformer_begin_block(const Transformer *transformer, int64_t index);

/* A row of the plan, unless the graph has failed. */
void transformer_summarize(const Transformer *transformer, const char *kind, const Value *output);

/* Keeps the rows that have a target. */
Value *transformer_targets(const Transformer *transformer, Value *x);

Features transformer_tied_head(const Transformer *transformer, Value *x, Value *table, Value *bias);
