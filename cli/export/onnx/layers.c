/* Matmuls, convolutions and pools. */
#include "cli/export/onnx/translate.h"

#include "model/operators/operators.h"

/* Conv and Gemm take the bias that follows them as their third input. */
static void compute_with_bias(Translation *t, const Node *node, OnnxNode product)
{
    const Value *y = node->out[0];
    const Value *bias = plain_bias_of(t->next);
    product.in[0] = onnx_read(t, node->in[0], CHANNELS_FIRST);
    product.in[1] = onnx_read(t, node->in[1], CHANNELS_FIRST);
    if (bias && t->next->in[0] == y && t->readers[y->id] == 1) {
        product.in[2] = onnx_read(t, bias, CHANNELS_FIRST);
        y = t->next->out[0];
    }
    onnx_compute(t, y, CHANNELS_FIRST, product);
}

static void matmul(Translation *t, const Node *node, const OnnxRule *rule)
{
    const MatmulParameters *matmul = node->parameters;
    OnnxNode gemm = {rule->type, .attributes = {ONNX_INT("transA", matmul->transpose_a),
                                                ONNX_INT("transB", matmul->transpose_b)}};
    compute_with_bias(t, node, gemm);
}

enum { WINDOW_ATTRIBUTES = 3 };

static OnnxNode window_node(const char *type, const Window *window)
{
    const int32_t *pad = window->padding;
    return (OnnxNode){type, .attributes = {
                                ONNX_INTS("kernel_shape", window->size[0], window->size[1]),
                                ONNX_INTS("strides", window->stride[0], window->stride[1]),
                                ONNX_INTS("pads", pad[0], pad[1], pad[0], pad[1]),
                            }};
}

static void conv(Translation *t, const Node *node, const OnnxRule *rule)
{
    const ConvParameters *conv = node->parameters;
    OnnxNode product = window_node(rule->type, &conv->window);
    product.attributes[WINDOW_ATTRIBUTES] = ONNX_INT("group", conv->groups);
    compute_with_bias(t, node, product);
}

static void max_pool(Translation *t, const Node *node, const OnnxRule *rule)
{
    OnnxNode pool = window_node(rule->type, node->parameters);
    pool.in[0] = onnx_read(t, node->in[0], CHANNELS_FIRST);
    onnx_compute(t, node->out[0], CHANNELS_FIRST, pool);
}

static void avg_pool(Translation *t, const Node *node, const OnnxRule *rule)
{
    const Window *window = node->parameters;
    const int64_t *image = node->in[0]->shape.dims + 1;
    bool is_global = true;
    for (int axis = 0; axis < 2; axis++)
        is_global = is_global && window->size[axis] == image[axis] && !window->padding[axis];
    OnnxNode pool = {.type = "GlobalAveragePool"};
    if (!is_global) {
        pool = window_node(rule->type, window);
        pool.attributes[WINDOW_ATTRIBUTES] = ONNX_INT("count_include_pad", 1);
    }
    pool.in[0] = onnx_read(t, node->in[0], CHANNELS_FIRST);
    onnx_compute(t, node->out[0], CHANNELS_FIRST, pool);
}

static void upsample(Translation *t, const Node *node, const OnnxRule *rule)
{
    const int64_t *from = node->in[0]->shape.dims, *to = node->out[0]->shape.dims;
    int64_t down = to[1] / from[1], across = to[2] / from[2];
    const char *x = onnx_read(t, node->in[0], CHANNELS_FIRST);
    const char *scales = onnx_floats(t->onnx, (float[]){1, 1, (float)down, (float)across}, 4);
    OnnxNode resize = {rule->type,
                       {x, "", scales},
                       .attributes = {ONNX_STRING("coordinate_transformation_mode", "asymmetric"),
                                      ONNX_STRING("nearest_mode", "floor")}};
    onnx_compute(t, node->out[0], CHANNELS_FIRST, resize);
}

const OnnxRule onnx_layer_rules[] = {
    {"matmul", matmul, "Gemm"},        {"conv", conv, "Conv"},
    {"max_pool", max_pool, "MaxPool"}, {"avg_pool", avg_pool, "AveragePool"},
    {"upsample", upsample, "Resize"},  {0},
};
