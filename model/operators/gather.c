/* y = base + table[rows]: an embedding, or some rows of an activation. */
#include "model/operators/operators.h"

enum { TABLE, ROWS, BASE };

static bool infer(Shape out[], const Node *node, Error *err)
{
    (void)err;
    Shape table = node->in[TABLE]->shape;
    out[0] = SHAPE(table.type, node->in[ROWS]->shape.dims[0], table.dims[1]);
    return true;
}

static const Op op_scatter = {
    .name = "scatter",
    .kernel = KERNEL_SCATTER,
    .infer = infer_given,
    .overwrites = {BIT(BASE)},
};

static void gradient(Value *dx[], Graph *graph, const Node *node, Value *dy)
{
    const Value *table = node->in[TABLE];
    Node request = {&op_scatter, node->parameters, .in = {dy, node->in[ROWS], table->gradient},
                    .result = table->shape};
    dx[TABLE] = graph_add(graph, request)->out[0];
    dx[BASE] = node->in[BASE] ? dy : NULL;
}

#define GATHER .kernel = KERNEL_GATHER, .infer = infer, .gradient = gradient, .accumulates = true

/* Narrowing a whole table to read a few of its rows would cost more than it saves. */
static const Op op_embedding = {"embedding", GATHER, .overwrites = {BIT(BASE)}};
static const Op op_select_rows = {"select_rows", GATHER, .autocast_inputs = BIT(TABLE)};

Value *graph_embedding(Graph *graph, Value *table, Value *rows, Value *base, int32_t fixed_row)
{
    ScatterParameters parameters = {fixed_row};
    Node node = {&op_embedding, GRAPH_KEEP(graph, parameters), .in = {table, rows, base}};
    return graph_add(graph, node)->out[0];
}

Value *graph_select_rows(Graph *graph, Value *x, Value *rows)
{
    ScatterParameters parameters = {NO_TOKEN};
    Node node = {&op_select_rows, GRAPH_KEEP(graph, parameters), .in = {x, rows}};
    return graph_add(graph, node)->out[0];
}
