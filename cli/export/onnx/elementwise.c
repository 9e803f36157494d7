/* Operators that work element by element, or only move elements, in either order. */
#include "cli/export/onnx/translate.h"

#include "kernels/general.h"
#include "model/operators/operators.h"

/* The file takes samples that are normalised already. */
static void input(Translation *t, const Node *node, const OnnxRule *rule)
{
    (void)rule;
    const Value *x = node->out[0];
    onnx_declare_input(t->onnx, "input", shape_in_order(x->shape, CHANNELS_FIRST));
    onnx_define(t, x, CHANNELS_FIRST, "input");
}

static void identity(Translation *t, const Node *node, const OnnxRule *rule)
{
    (void)rule;
    ChannelOrder order = onnx_order_of(t, node->in[0]);
    onnx_define(t, node->out[0], order, onnx_read(t, node->in[0], order));
}

static void activation(Translation *t, const Node *node, const OnnxRule *rule)
{
    ChannelOrder order = onnx_order_of(t, node->in[0]);
    const char *x = onnx_read(t, node->in[0], order);
    OnnxNode f = {rule->type, .in = {x}};
    switch (activation_of(node)) {
    case ACTIVATION_RELU6:
        f.in[1] = onnx_scalar(t->onnx, 0);
        f.in[2] = onnx_scalar(t->onnx, 6);
        break;
    case ACTIVATION_GELU_TANH:
        f.attributes[0] = ONNX_STRING("approximate", "tanh");
        break;
    case ACTIVATION_SILU:
        f.in[1] = onnx_node(t->onnx, (OnnxNode){"Sigmoid", .in = {x}});
        break;
    default:
        break;
    }
    onnx_compute(t, node->out[0], order, f);
}

/* Channels stay first if they are in either of two activations. */
static ChannelOrder common_order(const Translation *t, const Node *node)
{
    for (int i = 0; i < 2; i++) {
        const Value *x = node->in[i];
        if (onnx_is_batched(t, x) && x->shape.rank > 2 && onnx_order_of(t, x) == CHANNELS_FIRST)
            return CHANNELS_FIRST;
    }
    return CHANNELS_LAST;
}

static void binary(Translation *t, const Node *node, const OnnxRule *rule)
{
    ChannelOrder order = common_order(t, node);
    int rank = node->out[0]->shape.rank;
    const char *a = onnx_read_broadcast(t, node->in[0], rank, order);
    const char *b = onnx_read_broadcast(t, node->in[1], rank, order);
    onnx_compute(t, node->out[0], order, (OnnxNode){rule->type, .in = {a, b}});
}

/* Whether its elements lie alike in both orders, as those of one pixel or one channel do. */
static bool has_one_order(Shape shape)
{
    return shape_columns(shape) == 1 || shape_rows(shape) == shape.dims[0];
}

static void reshape(Translation *t, const Node *node, const OnnxRule *rule)
{
    (void)rule;
    const Value *x = node->in[0], *y = node->out[0];
    ChannelOrder from = has_one_order(x->shape) ? onnx_order_of(t, x) : CHANNELS_LAST;
    ChannelOrder to =
        y->shape.rank == 4 && has_one_order(y->shape) ? CHANNELS_FIRST : CHANNELS_LAST;
    onnx_reshape(t, y, to, onnx_read(t, x, from));
}

/* Our transposition gives PyTorch's order, which channels-first is in already. */
static void flatten(Translation *t, const Node *node, const OnnxRule *rule)
{
    (void)rule;
    onnx_reshape(t, node->out[0], CHANNELS_LAST, onnx_read(t, node->in[0], CHANNELS_FIRST));
}

/* The axis of a slice or a concatenation. Only the first can change otherwise, by stretching. */
static int changed_axis(const Node *node)
{
    int axis = node->in[0]->shape.rank - 1;
    while (axis > 1 && node->in[0]->shape.dims[axis] == node->out[0]->shape.dims[axis])
        axis--;
    return axis;
}

/* A weight, as a class token is, is repeated for each sample of the other input. */
static const char *stretched(Translation *t, const Value *x, const Value *other, ChannelOrder order)
{
    const char *name = onnx_read(t, x, order);
    if (onnx_is_batched(t, x) || !onnx_is_batched(t, other))
        return name;
    OnnxModel *onnx = t->onnx;
    OnnxNode batch = {"Shape", {onnx_read(t, other, order)}, .attributes = {ONNX_INT("end", 1)}};
    OnnxNode repeats = {"Concat", {onnx_node(onnx, batch)}, .attributes = {ONNX_INT("axis", 0)}};
    repeats.in[1] = onnx_integers(onnx, (int64_t[]){1, 1, 1}, x->shape.rank - 1);
    return onnx_binary(onnx, "Expand", name, onnx_node(onnx, repeats));
}

static void concat(Translation *t, const Node *node, const OnnxRule *rule)
{
    ChannelOrder order = common_order(t, node);
    int axis = axis_in_order(changed_axis(node), node->out[0]->shape.rank, order);
    OnnxNode joined = {rule->type, .attributes = {ONNX_INT("axis", axis)}};
    for (int i = 0; i < 2; i++)
        joined.in[i] = stretched(t, node->in[i], node->in[!i], order);
    onnx_compute(t, node->out[0], order, joined);
}

static void slice(Translation *t, const Node *node, const OnnxRule *rule)
{
    (void)rule;
    const Value *x = node->in[0], *y = node->out[0];
    const SplicePart *part = ((const SpliceParameters *)node->parameters)->parts;
    int axis = changed_axis(node);
    /* The part counts elements, and the range indices along the axis. */
    int64_t length = y->shape.dims[axis];
    Range range = {part->from * length / part->count, length};
    ChannelOrder order = onnx_order_of(t, x);
    axis = axis_in_order(axis, x->shape.rank, order);
    onnx_define(t, y, order, onnx_slice(t->onnx, onnx_read(t, x, order), axis, range));
}

const OnnxRule onnx_elementwise_rules[] = {
    {"normalize", .translate = input},
    {"cast", .translate = identity},
    {"relu", activation, "Relu"},
    {"relu6", activation, "Clip"},
    {"gelu", activation, "Gelu"},
    {"gelu_tanh", activation, "Gelu"},
    {"silu", activation, "Mul"},
    {"tanh", activation, "Tanh"},
    {"sigmoid", activation, "Sigmoid"},
    {"hardswish", activation, "HardSwish"},
    {"leaky_relu", activation, "LeakyRelu"}, /* whose default slope is ours */
    {"add", binary, "Add"},
    {"bias", binary, "Add"},
    {"broadcast_add", binary, "Add"},
    {"multiply", binary, "Mul"},
    {"concat", concat, "Concat"},
    {"slice", .translate = slice},
    {"reshape", .translate = reshape},
    {"transpose", .translate = flatten},
    {0},
};
