#include "model/layers/containers.h"

#include "model/layers/blocks.h"

static const Field residual_fields[] = {
    LAYER_FIELDS,
    {FIELD(Residual, layers), .required = true, .variants = layer_kinds, .help = "The branch."},
    {FIELD(Residual, shortcut), .variants = layer_kinds,
     .help = "Layers that bring the input to the branch's shape; by default, none."},
};

static bool add_shortcut(Value **y, Builder *builder, Value *const *inputs, const void *settings,
                         Error *err)
{
    Value *branch = inputs[0], *shortcut = inputs[1];
    if (!shape_equal(branch->shape, shortcut->shape))
        return settings_refuse(err, settings, NULL,
                               "the branch gives %s and the shortcut %s; give `shortcut` layers "
                               "that make them equal, such as a 1x1 conv",
                               layout_text(builder, branch->shape).text,
                               layout_text(builder, shortcut->shape).text);
    *y = graph_sum(builder->graph, branch, shortcut);
    return true;
}

const LayerKind residual_layer = {
    {"residual", "layers(x) + shortcut(x). Weights are named as in 3.layers.0.weight.",
     SECTION(Residual, residual_fields), .shorthand = "layers"},
    .merge = add_shortcut,
};

static const Field repeat_fields[] = {
    LAYER_FIELDS,
    {FIELD(Repeat, times), .required = true, .min = {CLOSED, 0}, .max = {CLOSED, MAX_LAYERS},
     .help = "How many copies."},
    {FIELD(Repeat, layers), .required = true, .variants = layer_kinds, .help = "What to copy."},
};

const Section repeat_section = {
    "repeat",
    "Copies of some layers, each with its own weights and names. They are numbered as if written "
    "out, or with a name as in NAME.COPY.0.weight.",
    SECTION(Repeat, repeat_fields)};

static const Field block_use_fields[] = {
    LAYER_NAME_FIELD,
    {FIELD(Layer, from), .help = "A layer for each of its inputs; by default, the layer before."},
    {FIELD_OF(BlockUse, type, &field_text), .required = true, .help = "Its key in model.blocks."},
    {FIELD_OF(BlockUse, with, &field_arguments), .help = "Its arguments."},
};

const Section block_use_section = {
    "block", "A copy of one of model.blocks. Weights are named as in 3.0.weight.",
    SECTION(BlockUse, block_use_fields), .shorthand = "type"};
