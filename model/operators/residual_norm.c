/* What ends each half of a transformer block: z = residual + dropout(x + bias), y = layer_norm(z).
 * One node, since a pattern could not fuse it where z has two readers. */
#include "model/operators/operators.h"

enum { X, BIAS, RESIDUAL, WEIGHT, NORM_BIAS, PLACE, TOKEN_INDICES };
enum { Y, Z, MOMENTS };
enum { DY, GIVEN_Z, DZ = 4 };

static void infer(Shape out[], const Node *node)
{
    out[Y] = node->in[X]->shape;
    out[Z] = node->in[RESIDUAL]->shape;
    out[MOMENTS] = SHAPE(TYPE_F32, shape_rows(out[Y]), 2);
}

static void infer_gradient(Shape out[], const Node *node)
{
    out[X] = node->in[DY]->shape;
    out[RESIDUAL] = node->in[GIVEN_Z]->shape;
    out[BIAS] = out[WEIGHT] = out[NORM_BIAS] = SHAPE(TYPE_F32, shape_columns(out[X]));
}

static const Op op_gradient = {
    .kernel = KERNEL_RESIDUAL_NORM_GRADIENT,
    .infer = infer_gradient,
    .overwrites = {[X] = BIT(DY), [RESIDUAL] = BIT(DZ)},
    .optional_outputs = BIT(X) | BIT(BIAS) | BIT(WEIGHT) | BIT(NORM_BIAS),
};

static void gradient(Value *dx[], Graph *graph, const Node *node, Value *dy)
{
    Node request = {&op_gradient, node->parameters,
                    .in = {dy, node->out[Z], node->out[MOMENTS], node->in[WEIGHT],
                           node->out[Z]->gradient, node->in[PLACE], node->in[TOKEN_INDICES]}};
    const Node *back = graph_add(graph, request);
    for (int i = X; i <= NORM_BIAS; i++)
        dx[i] = node->in[i] ? back->out[i] : NULL;
    /* With no dropout and no rounding between them, the two are equal. */
    const ResidualNormParameters *norm = node->parameters;
    if (!norm->dropout.threshold && dy->shape.type == node->out[Z]->shape.type)
        dx[X] = dx[RESIDUAL];
}

#define RESIDUAL_NORM                                                     \
    .kernel = KERNEL_RESIDUAL_NORM, .infer = infer, .gradient = gradient, \
    .overwrites = {[Z] = BIT(X) | BIT(RESIDUAL)}

static const Op op_residual_norm = {RESIDUAL_NORM, .autocast_inputs = BIT(X) | BIT(RESIDUAL)};
/* The residual stream stays fp32, as under PyTorch's autocast. In a trained Llama it grows far
 * larger than what a block adds to it, which 16 bits would round away. */
static const Op op_residual_rms_norm = {"residual_rms_norm", RESIDUAL_NORM,
                                        .autocast_inputs = BIT(X)};

Node *graph_residual_norm(Graph *graph, ResidualNormInputs inputs, RngCounters rng,
                          ResidualNormParameters parameters)
{
    Node node = {&op_residual_norm, GRAPH_KEEP(graph, parameters),
                 .in = {inputs.x, inputs.bias, inputs.residual, inputs.weight, inputs.norm_bias,
                        rng.place, rng.token_indices}};
    return graph_add(graph, node);
}

Node *graph_residual_rms_norm(Graph *graph, Value *x, Value *residual, Value *weight,
                              RngCounters rng, float epsilon)
{
    ResidualNormParameters parameters = {{.scale = 1}, epsilon, .is_rms = true};
    Node node = {&op_residual_rms_norm, GRAPH_KEEP(graph, parameters),
                 .in = {[X] = x, [RESIDUAL] = residual, [WEIGHT] = weight, [PLACE] = rng.place}};
    return graph_add(graph, node);
}
