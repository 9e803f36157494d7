/* Attention over a fixed number of tokens. The operator is that of packed text, with spans that
 * follow from the shape. */
#include "model/builder.h"

#include <inttypes.h>

/* i32[samples, 2]: each sample's first row, and its length. */
static Value *even_spans(Builder *builder, int64_t samples, int64_t tokens)
{
    Arena *arena = builder->graph->arena;
    int32_t *spans = ARENA_NEW(arena, int32_t, 2 * samples);
    for (int64_t n = 0; n < samples; n++) {
        spans[2 * n] = (int32_t)(n * tokens);
        spans[2 * n + 1] = (int32_t)tokens;
    }
    const char *name = arena_format(arena, "spans of %" PRId64, tokens);
    Value *constant = builder_constant(builder, name, (const void *)spans, 2 * samples);
    if (constant)
        constant->shape = SHAPE(TYPE_I32, samples, 2);
    return constant;
}

static Value *as_rows(Graph *graph, Value *x)
{
    if (!x || x->shape.rank == 2)
        return x;
    return graph_reshape(graph, x,
                         SHAPE(x->shape.type, shape_rows(x->shape), shape_columns(x->shape)));
}

Value *builder_self_attention(Builder *builder, Value *q, Value *k, Value *v,
                              SelfAttention attention)
{
    Graph *graph = builder->graph;
    if (graph->failed)
        return NULL;
    int64_t samples = builder->request->micro_batch_size;
    int64_t tokens = shape_rows(q->shape) / samples;
    if (tokens > MAX_SEQUENCE) {
        error_set(&graph->error, ERROR_INPUT,
                  "attention over %" PRId64 " tokens is past the limit of %d; use larger patches "
                  "or a smaller data.size",
                  tokens, MAX_SEQUENCE);
        graph->failed = true;
        return NULL;
    }
    AttentionInputs inputs = {.spans = even_spans(builder, samples, tokens)};
    inputs.q = as_rows(graph, q);
    inputs.k = as_rows(graph, k);
    inputs.v = as_rows(graph, v);
    AttentionParameters parameters = {builder_next_dropout(builder, attention.dropout),
                                      (int32_t)attention.heads, (int32_t)tokens,
                                      attention.is_causal};
    Value *y = graph_attention(graph, inputs, (RngCounters){builder->rng.place, NULL}, parameters);
    if (!y || q->shape.rank == 2)
        return y;
    return graph_reshape(graph, y, SHAPE(y->shape.type, samples, tokens, shape_columns(y->shape)));
}
