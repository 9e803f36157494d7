/* y = base + source[rows]: an embedding lookup, or some rows of an activation. */
#include "model/operators/operators.h"

enum { SOURCE, ROWS, BASE };

static void infer(Shape out[], const Node *node)
{
    Shape source = node->in[SOURCE]->shape;
    out[0] = SHAPE(source.type, node->in[ROWS]->shape.dims[0], source.dims[1]);
}

static void infer_embedding(Shape out[], const Node *node)
{
    infer(out, node);
    out[0].type = TYPE_F32;
}

static const Op op_scatter = {
    .kernel = KERNEL_SCATTER,
    .infer = infer_given,
    .overwrites = {BIT(BASE)},
};

static void gradient(Value *dx[], Graph *graph, const Node *node, Value *dy)
{
    const Value *source = node->in[SOURCE];
    Node request = {&op_scatter, node->parameters, .in = {dy, node->in[ROWS], source->gradient},
                    .result = source->shape};
    dx[SOURCE] = graph_add(graph, request)->out[0];
    dx[BASE] = node->in[BASE] ? dy : NULL;
}

#define GATHER .kernel = KERNEL_GATHER, .gradient = gradient, .accumulates = true

/* Casting a whole embedding to 16 bits to read a few of its rows would cost more than it saves. */
static const Op op_embedding = {"embedding", GATHER, .infer = infer_embedding,
                                .autocast_base_inputs = BIT(SOURCE), .overwrites = {BIT(BASE)}};
static const Op op_select_rows = {"select_rows", GATHER, .infer = infer, .mixes_types = true};

Value *graph_embedding(Graph *graph, Value *weight, Value *rows, Value *base, int32_t fixed_row)
{
    ScatterParameters parameters = {fixed_row};
    Node node = {&op_embedding, GRAPH_KEEP(graph, parameters), .in = {weight, rows, base}};
    return graph_add(graph, node)->out[0];
}

Value *graph_select_rows(Graph *graph, Value *x, Value *rows)
{
    ScatterParameters parameters = {NO_TOKEN};
    Node node = {&op_select_rows, GRAPH_KEEP(graph, parameters), .in = {x, rows}};
    return graph_add(graph, node)->out[0];
}
