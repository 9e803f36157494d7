/* `model.type: layers`: the recipe lists the layers of a model of images or vectors. */
#include "model/io/pretrained.h"
#include "model/layers/list.h"

static const Field fields[] = {
    {FIELD(LayerList, layers), .required = true, .variants = layer_kinds,
     .help = "The layers in order. Each infers its input's size, and the last gives one score for "
             "each class."},
    BLOCKS_FIELD,
};

static bool build(ModelOutput *output, Builder *builder, const void *settings, Error *err)
{
    Value *x = builder_normalized_input(builder, err);
    if (!x || !layer_list_build(&output->values, builder, x, settings, err))
        return false;
    const Origin *origin = &builder->request->model->origin;
    LayerLayout layout = layout_of(builder, output->values->shape);
    if (layout != LAYOUT_VECTOR)
        return settings_refuse(
            err, origin, "layers",
            "the last layer gives %s, not a score for each class; end with %s and linear",
            layout_text(builder, output->values->shape).text,
            layout == LAYOUT_IMAGE ? "flatten" : "token_pool");
    return builder->model->parameters ||
           settings_refuse(err, origin, "layers",
                           "no layer has weights to train; add a linear or a conv");
}

/* Channels in multiples of 8, which take the kernels' vectorized accesses. */
static const char example[] =
    "data: {format: synthetic, size: 12, classes: 7, samples: 56, valid: 15%, augment: [mixup],\n"
    "  normalize: {mean: 0.5, std: 0.25}}\n"
    "model: {layers: [\n"
    "  conv: {channels: 16, kernel: 3, padding: 1, bias: false}, batch_norm, relu, max_pool: 2,\n"
    "  residual: [conv: {channels: 16, kernel: 3, padding: 1, groups: 16}, group_norm: 4, silu],\n"
    "  relu, conv: {channels: 8, kernel: 3, padding: 1, groups: 2}, relu6,\n"
    "  max_pool: {kernel: 3, stride: 1}, gelu, avg_pool: 2, layer_norm, flatten, dropout: 0.25,\n"
    "  linear: 7]}\n"
    "loss: {label_smoothing: 0.1, class_weights: [1, 2, 1, 1, 3, 1, 1]}\n"
    "batch: {global: 16, micro: 8, norm_group: 4}\n"
    "optimizer: {type: adamw, weight_decay: 0.1}\n";

const Family layers_family = {
    FAMILY_FIELDS(fields), .input = INPUT_ARRAYS,     .default_task = "classification",
    .build = build,        .structure_key = "layers", .read_pretrained = pretrained_read,
    .example = example,    .has_batch_norm = true,
};
