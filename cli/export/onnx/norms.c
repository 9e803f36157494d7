/* The norms, as they are in evaluation. */
#include "cli/export/onnx/translate.h"

#include "model/operators/operators.h"

static const char *statistic(Translation *t, const Weight *weight)
{
    const float *values = snapshot_values(t->snapshot, weight);
    return onnx_initializer(t->onnx, (OnnxInitializer){weight->name, weight->shape, values});
}

static void batch_norm(Translation *t, const Node *node, const OnnxRule *rule)
{
    const BatchNormParameters *parameters = node->parameters;
    /* The moments are the running mean, and the variance that is declared after it. */
    int64_t offset = node->in[1]->offset / (int64_t)sizeof(float);
    const Weight *mean = t->model->weights;
    while (mean->kind != WEIGHT_STATISTIC || mean->offset != offset)
        mean++;
    OnnxNode norm = {rule->type, .attributes = {ONNX_FLOAT("epsilon", parameters->epsilon)}};
    norm.in[0] = onnx_read(t, node->in[0], CHANNELS_FIRST);
    norm.in[1] = onnx_read(t, node->in[2], CHANNELS_FIRST);
    norm.in[2] = onnx_read(t, node->in[3], CHANNELS_FIRST);
    norm.in[3] = statistic(t, mean);
    norm.in[4] = statistic(t, mean + 1);
    onnx_compute(t, node->out[0], CHANNELS_FIRST, norm);
}

static void layer_norm(Translation *t, const Node *node, const OnnxRule *rule)
{
    const LayerNormParameters *parameters = node->parameters;
    OnnxNode norm = {rule->type, .attributes = {ONNX_FLOAT("epsilon", parameters->epsilon)}};
    for (int i = 0; i < 3; i++)
        norm.in[i] = onnx_read(t, node->in[i], CHANNELS_LAST);
    onnx_compute(t, node->out[0], CHANNELS_LAST, norm);
}

/* Its outputs are the norm of the sum, and the sum. */
static void residual_norm(Translation *t, const Node *node, const OnnxRule *rule)
{
    enum { X, BIAS, RESIDUAL, WEIGHT, NORM_BIAS, INPUTS };
    const ResidualNormParameters *parameters = node->parameters;
    const char *in[INPUTS];
    for (int i = 0; i < INPUTS; i++)
        in[i] = onnx_read(t, node->in[i], CHANNELS_LAST);
    const char *sum = onnx_binary(t->onnx, "Add", in[X], in[BIAS]);
    sum = onnx_binary(t->onnx, "Add", sum, in[RESIDUAL]);
    OnnxNode norm = {rule->type,
                     {sum, in[WEIGHT], in[NORM_BIAS]},
                     .attributes = {ONNX_FLOAT("epsilon", parameters->epsilon)}};
    onnx_compute(t, node->out[0], CHANNELS_LAST, norm);
    onnx_define(t, node->out[1], CHANNELS_LAST, sum);
}

/* ONNX has RMSNormalization only from opset 23 on. */
static void rms_norm(Translation *t, const Node *node, const OnnxRule *rule)
{
    (void)rule;
    OnnxModel *onnx = t->onnx;
    const LayerNormParameters *parameters = node->parameters;
    const char *x = onnx_read(t, node->in[0], CHANNELS_LAST);
    const char *weight = onnx_read(t, node->in[1], CHANNELS_LAST);
    const char *squares = onnx_binary(onnx, "Pow", x, onnx_scalar(onnx, 2));
    const char *mean = onnx_binary(onnx, "ReduceMean", squares, ONNX_INTEGERS(onnx, -1));
    mean = onnx_binary(onnx, "Add", mean, onnx_scalar(onnx, parameters->epsilon));
    const char *root = onnx_node(onnx, (OnnxNode){"Sqrt", .in = {mean}});
    const char *y = onnx_binary(onnx, "Div", x, root);
    onnx_define(t, node->out[0], CHANNELS_LAST, onnx_binary(onnx, "Mul", y, weight));
}

/* ONNX's GroupNormalization has a weight for each channel only from opset 21 on. So each group is
 * normalised as one channel, as in PyTorch's export. */
static void group_norm(Translation *t, const Node *node, const OnnxRule *rule)
{
    OnnxModel *onnx = t->onnx;
    const GroupNormParameters *parameters = node->parameters;
    const char *x = onnx_read(t, node->in[0], CHANNELS_FIRST);
    const char *groups = ONNX_INTEGERS(onnx, parameters->groups);
    OnnxNode norm = {rule->type, .attributes = {ONNX_FLOAT("epsilon", parameters->epsilon)}};
    norm.in[0] = onnx_binary(onnx, "Reshape", x, ONNX_INTEGERS(onnx, 0, parameters->groups, -1));
    norm.in[1] = onnx_binary(onnx, "Expand", onnx_scalar(onnx, 1), groups);
    norm.in[2] = onnx_binary(onnx, "Expand", onnx_scalar(onnx, 0), groups);
    const char *y = onnx_node(onnx, norm);

    Shape shape = shape_in_order(node->out[0]->shape, CHANNELS_FIRST);
    shape.dims[0] = 0; /* as it is */
    y = onnx_binary(onnx, "Reshape", y, onnx_integers(onnx, shape.dims, shape.rank));
    y = onnx_binary(onnx, "Mul", y,
                    onnx_read_broadcast(t, node->in[1], shape.rank, CHANNELS_FIRST));
    y = onnx_binary(onnx, "Add", y,
                    onnx_read_broadcast(t, node->in[2], shape.rank, CHANNELS_FIRST));
    onnx_define(t, node->out[0], CHANNELS_FIRST, y);
}

const OnnxRule onnx_norm_rules[] = {
    {"batch_norm", batch_norm, "BatchNormalization"},
    {"layer_norm", layer_norm, "LayerNormalization"},
    {"residual_norm", residual_norm, "LayerNormalization"},
    {"rms_norm", .translate = rms_norm},
    {"group_norm", group_norm, "InstanceNormalization"},
    {0},
};
