/* What a model family builds its forward graph with. It is run once for each graph of a model, and
 * must declare the same weights in the same order each time. */
#pragma once

#include "model/model.h"

typedef struct Builder {
    const ModelRequest *request;
    Model *model;
    Graph *graph;
    bool training; /* this graph comes first, and records the weights and layers */
    Value *place;
    int next_weight;
    uint32_t next_dropout;
    int summarized_nodes;
    int64_t summarized_parameters;
} Builder;

/* Declares a weight of the current scope: "weight" in scope "3" is "3.weight". */
Value *builder_parameter(Builder *builder, const char *name, Shape shape, Start start, bool decays);

/* Adds a row to the plan for the current scope, with all that was built since the last row. */
void builder_summarize(Builder *builder, const char *kind, const Value *output);

/* The layers that families share, with PyTorch's names and starting values. They give NULL once the
 * graph has failed. */
Value *builder_conv(Builder *builder, Value *x, int64_t channels, ConvParameters conv, bool bias);
Value *builder_linear(Builder *builder, Value *x, int64_t features, bool bias);
Value *builder_batch_norm(Builder *builder, Value *x, double epsilon, double momentum);
Value *builder_dropout(Builder *builder, Value *x, double rate);
