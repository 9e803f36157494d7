/* What ends each half of a transformer block: z = residual + dropout(x + bias), y = layer_norm(z).
 * One node, since a pattern could not fuse it where z has two readers. */
#include "model/operators/operators.h"

enum { X, BIAS, RESIDUAL, WEIGHT, NORM_BIAS, PLACE, TOKEN_INDICES };
enum { Y, Z, MOMENTS };
enum { DY, DZ = 4 };

static void infer(Shape out[], const Node *node)
{
    out[Y] = out[Z] = node->in[X]->shape;
    out[MOMENTS] = SHAPE(TYPE_F32, shape_rows(out[Y]), 2);
}

static void infer_gradient(Shape out[], const Node *node)
{
    out[X] = out[RESIDUAL] = node->in[DY]->shape;
    out[BIAS] = out[WEIGHT] = out[NORM_BIAS] = SHAPE(TYPE_F32, shape_columns(out[X]));
}

static const Op op_gradient = {
    .kernel = KERNEL_RESIDUAL_NORM_GRADIENT,
    .infer = infer_gradient,
    .overwrites = {[X] = BIT(DY), [RESIDUAL] = BIT(DZ)},
};

static void gradient(Value *dx[], Graph *graph, const Node *node, Value *dy)
{
    Node request = {&op_gradient, node->parameters,
                    .in = {dy, node->out[Z], node->out[MOMENTS], node->in[WEIGHT],
                           node->out[Z]->gradient, node->in[PLACE], node->in[TOKEN_INDICES]}};
    const Node *back = graph_add(graph, request);
    for (int i = X; i <= NORM_BIAS; i++)
        dx[i] = back->out[i];
}

static const Op op_residual_norm = {
    .kernel = KERNEL_RESIDUAL_NORM,
    .infer = infer,
    .gradient = gradient,
    .autocast_inputs = BIT(X) | BIT(RESIDUAL),
    .overwrites = {[Z] = BIT(X) | BIT(RESIDUAL)},
};

Node *graph_residual_norm(Graph *graph, ResidualNormInputs inputs, RngCounters rng,
                          ResidualNormParameters parameters)
{
    Node node = {&op_residual_norm, GRAPH_KEEP(graph, parameters),
                 .in = {inputs.x, inputs.bias, inputs.residual, inputs.weight, inputs.norm_bias,
                        rng.place, rng.token_indices}};
    return graph_add(graph, node);
}
