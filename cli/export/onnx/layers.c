/* Matmuls, convolutions, pools and attention. */
#include "cli/export/onnx/translate.h"

#include "model/operators/operators.h"

#include <assert.h>
#include <math.h>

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

static OnnxNode conv_node(const char *type, const ConvParameters *conv)
{
    OnnxNode node = window_node(type, &conv->window);
    node.attributes[WINDOW_ATTRIBUTES] = ONNX_INT("group", conv->groups);
    node.attributes[WINDOW_ATTRIBUTES + 1] =
        ONNX_INTS("dilations", conv_dilation(conv, 0), conv_dilation(conv, 1));
    return node;
}

static void conv(Translation *t, const Node *node, const OnnxRule *rule)
{
    compute_with_bias(t, node, conv_node(rule->type, node->parameters));
}

static void conv_transpose(Translation *t, const Node *node, const OnnxRule *rule)
{
    /* The output padding is what the window leaves over as it slides across the output. */
    Window window = conv_dilated_window(node->parameters);
    const int64_t *image = node->out[0]->shape.dims + 1;
    int64_t extra[2];
    for (int axis = 0; axis < 2; axis++)
        extra[axis] = (image[axis] + 2 * (int64_t)window.padding[axis] - window.size[axis]) %
                      window.stride[axis];
    OnnxNode product = conv_node(rule->type, node->parameters);
    product.attributes[WINDOW_ATTRIBUTES + 2] = ONNX_INTS("output_padding", extra[0], extra[1]);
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

enum { Q, K, V };

/* q, k or v: [samples * tokens, width] -> [samples, heads, tokens, head size] */
static const char *split_heads(Translation *t, const Node *node, int part)
{
    OnnxModel *onnx = t->onnx;
    const AttentionParameters *parameters = node->parameters;
    int64_t width = shape_columns(node->out[0]->shape);
    bool is_packed = !node->in[K];
    const char *x = onnx_read(t, node->in[is_packed ? Q : part], CHANNELS_LAST);
    if (is_packed)
        x = onnx_slice(onnx, x, 1, (Range){part * width, width});
    int64_t heads = parameters->heads;
    x = onnx_binary(onnx, "Reshape", x,
                    ONNX_INTEGERS(onnx, -1, parameters->longest, heads, width / heads));
    return onnx_transpose(onnx, x, (int64_t[]){0, 2, 1, 3}, 4);
}

/* Each sample of an image model has the same number of tokens, which all see each other. */
static void attention(Translation *t, const Node *node, const OnnxRule *rule)
{
    OnnxModel *onnx = t->onnx;
    const AttentionParameters *parameters = node->parameters;
    assert(!parameters->causal);
    const char *q = split_heads(t, node, Q);
    const char *k = split_heads(t, node, K);
    const char *v = split_heads(t, node, V);
    double head_size = (double)shape_columns(node->out[0]->shape) / parameters->heads;
    k = onnx_transpose(onnx, k, (int64_t[]){0, 1, 3, 2}, 4);
    const char *scores = onnx_binary(onnx, "MatMul", q, k);
    scores = onnx_binary(onnx, "Mul", scores, onnx_scalar(onnx, (float)(1 / sqrt(head_size))));
    const char *probabilities = onnx_node(onnx, (OnnxNode){rule->type, .in = {scores}});
    const char *y = onnx_binary(onnx, "MatMul", probabilities, v);
    y = onnx_transpose(onnx, y, (int64_t[]){0, 2, 1, 3}, 4);
    onnx_reshape(t, node->out[0], CHANNELS_LAST, y);
}

const OnnxRule onnx_layer_rules[] = {
    {"matmul", matmul, "Gemm"},
    {"conv", conv, "Conv"},
    {"conv_transpose", conv_transpose, "ConvTranspose"},
    {"max_pool", max_pool, "MaxPool"},
    {"avg_pool", avg_pool, "AveragePool"},
    {"upsample", upsample, "Resize"},
    {"attention", attention, "Softmax"},
    {0},
};
