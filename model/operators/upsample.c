/* Nearest-neighbour upsampling: each pixel becomes a block of copies. */
#include "model/layers/layers.h"

static const Op op_upsample_gradient = {
    .kernel = KERNEL_UPSAMPLE_GRADIENT,
    .infer = infer_given,
};

static void gradient(Value *dx[], Graph *graph, const Node *node, Value *dy)
{
    Node back = {&op_upsample_gradient, .in = {dy}, .result = node->in[0]->shape};
    dx[0] = graph_add(graph, back)->out[0];
}

static const Op op_upsample = {
    .kernel = KERNEL_UPSAMPLE,
    .infer = infer_given,
    .gradient = gradient,
    .autocast_inputs = BIT(0),
};

typedef struct Upsample {
    Layer layer;
    Pair scale;
} Upsample;

static const Field fields[] = {
    LAYER_FIELDS,
    {FIELD(Upsample, scale), .default_text = "2", .min = {CLOSED, 1}, .max = {CLOSED, 256},
     .help = "How many times each row and each column is repeated."},
};

static bool build(Value **y, Builder *builder, Value *x, const void *settings, Error *err)
{
    (void)err;
    const Upsample *upsample = settings;
    Node node = {&op_upsample, .in = {x}, .result = x->shape};
    node.result.dims[1] *= upsample->scale.height;
    node.result.dims[2] *= upsample->scale.width;
    *y = graph_add(builder->graph, node)->out[0];
    return true;
}

const LayerKind upsample_layer = {
    {"upsample", "Enlarges an image by repeating pixels, as PyTorch's Upsample in nearest mode.",
     SECTION(Upsample, fields), .shorthand = "scale"},
    build,
    .takes = LAYOUT_IMAGE,
    .example = "upsample: [2, 3]",
};
