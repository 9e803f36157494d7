/* The layers that join branches, and the one that splits them. */
#include "model/layers/layers.h"

#include <inttypes.h>

#define MERGED_FIELDS                                                       \
    LAYER_NAME_FIELD,                                                       \
    {                                                                       \
        FIELD(Layer, from), .required = true, .help = "Two layers or more." \
    }

/* The `index`th input does not suit those before it, which together give `before`. */
static bool refuse_shapes(const Builder *builder, const Layer *layer, int index,
                          const Value *before, const Value *next, const char *remedy, Error *err)
{
    const char *const *names = layer->from.values;
    ShortText subject = short_text("%s gives", index > 1 ? "what comes before" : names[0]);
    return settings_refuse(err, &layer->origin, "from", "%s %s, and %s gives %s; %s", subject.text,
                           layout_text(builder, before->shape).text, names[index],
                           layout_text(builder, next->shape).text, remedy);
}

/* A vector holds for every pixel or token of its sample. */
static Value *aligned(Graph *graph, Value *x, const Value *other)
{
    if (x->shape.rank != 2 || other->shape.rank == 2)
        return x;
    Shape shape = {x->shape.type, other->shape.rank, {x->shape.dims[0], 1, 1, 1}};
    shape.dims[shape.rank - 1] = shape_columns(x->shape);
    return graph_reshape(graph, x, shape);
}

static bool can_broadcast(Shape a, Shape b)
{
    for (int axis = 0; axis < a.rank; axis++)
        if (a.dims[axis] != b.dims[axis] && a.dims[axis] != 1 && b.dims[axis] != 1)
            return false;
    return a.rank == b.rank;
}

static bool combine(Value **y, Builder *builder, Value *const *inputs, const Layer *layer,
                    Value *(*apply)(Graph *graph, Value *a, Value *b), Error *err)
{
    Graph *graph = builder->graph;
    *y = inputs[0];
    for (int i = 1; *y && i < layer->from.count; i++) {
        Value *a = aligned(graph, *y, inputs[i]);
        Value *b = aligned(graph, inputs[i], *y);
        if (!can_broadcast(a->shape, b->shape))
            return refuse_shapes(builder, layer, i, *y, inputs[i],
                                 "make each dimension equal, or 1 in one of them", err);
        *y = apply(graph, a, b);
    }
    return true;
}

static bool merge_sum(Value **y, Builder *builder, Value *const *inputs, const void *settings,
                      Error *err)
{
    return combine(y, builder, inputs, settings, graph_sum, err);
}

static bool merge_product(Value **y, Builder *builder, Value *const *inputs, const void *settings,
                          Error *err)
{
    return combine(y, builder, inputs, settings, graph_multiply, err);
}

static const Field combine_fields[] = {MERGED_FIELDS};

const LayerKind add_layer = {
    {"add",
     "The sum of several layers. A dimension of 1 stretches, and a vector holds for every pixel "
     "or token.",
     SECTION(Layer, combine_fields), .shorthand = "from"},
    .merge = merge_sum,
    .example = "residual: [hardswish: {name: a}, global_avg_pool: {name: b}, add: [a, b],\n"
               "  drop_path: 0.25]",
};

const LayerKind multiply_layer = {
    {"multiply", "The product of several layers, element by element. It broadcasts as add does.",
     SECTION(Layer, combine_fields), .shorthand = "from"},
    .merge = merge_product,
    .example = "residual: [sigmoid: {name: a}, global_avg_pool: {name: b}, multiply: [a, b]]",
};

enum { AXIS_CHANNELS, AXIS_HEIGHT, AXIS_WIDTH, AXIS_TOKENS };
static const char *const axes[] = {"channels", "height", "width", "tokens", NULL};

#define AXIS_FIELD(Struct)                                                                        \
    {                                                                                             \
        FIELD(Struct, axis), .default_text = "channels", .choices = axes,                         \
                             .help = "Of vectors and tokens, `channels` stands for the features." \
    }

static bool find_axis(int *axis, const Builder *builder, const Value *x, const Layer *layer,
                      Choice choice, Error *err)
{
    LayerLayout needed = choice == AXIS_TOKENS ? LAYOUT_TOKENS : LAYOUT_IMAGE;
    if (choice != AXIS_CHANNELS && layout_of(builder, x->shape) != needed)
        return settings_refuse(err, &layer->origin, "axis",
                               "its input is %s, which has no such axis; use another",
                               layout_text(builder, x->shape).text);
    *axis = choice == AXIS_CHANNELS ? x->shape.rank - 1 : choice == AXIS_WIDTH ? 2 : 1;
    return true;
}

typedef struct Concat {
    Layer layer;
    Choice axis;
} Concat;

static const Field concat_fields[] = {MERGED_FIELDS, AXIS_FIELD(Concat)};

static bool merge_concat(Value **y, Builder *builder, Value *const *inputs, const void *settings,
                         Error *err)
{
    const Concat *concat = settings;
    int axis;
    if (!find_axis(&axis, builder, inputs[0], &concat->layer, concat->axis, err))
        return false;
    *y = inputs[0];
    for (int i = 1; *y && i < concat->layer.from.count; i++) {
        Shape next = inputs[i]->shape;
        next.dims[axis] = (*y)->shape.dims[axis];
        if (!shape_equal((*y)->shape, next))
            return refuse_shapes(builder, &concat->layer, i, *y, inputs[i],
                                 short_text("make all but their %s equal", axes[concat->axis]).text,
                                 err);
        *y = graph_concat(builder->graph, *y, inputs[i], axis);
    }
    return true;
}

const LayerKind concat_layer = {
    {"concat", "Several layers side by side, as torch.cat.", SECTION(Concat, concat_fields),
     .shorthand = "from"},
    .merge = merge_concat,
    .example = "repeat: {times: 1, layers: [leaky_relu: {name: a}, slice: {name: b, start: 1},\n"
               "  concat: [b, a]]}",
};

typedef struct Slice {
    Layer layer;
    Choice axis;
    int64_t start;
    int64_t stop;
} Slice;

static const Field slice_fields[] = {
    LAYER_FIELDS,
    AXIS_FIELD(Slice),
    {FIELD(Slice, start), .default_text = "0", .min = {CLOSED, 0}, .max = {CLOSED, INT32_MAX},
     .help = "The first index that is kept, from 0."},
    {FIELD(Slice, stop), WIDTH_BOUNDS, .help = "The index after the last; by default, the end."},
};

static bool build_slice(Value **y, Builder *builder, Value *x, const void *settings, Error *err)
{
    const Slice *slice = settings;
    int axis;
    if (!find_axis(&axis, builder, x, &slice->layer, slice->axis, err))
        return false;
    int64_t length = x->shape.dims[axis];
    int64_t stop = slice->stop ? slice->stop : length;
    if (slice->start >= stop || stop > length)
        return settings_refuse(err, &slice->layer.origin, stop > length ? "stop" : "start",
                               "%" PRId64 " to %" PRId64 " is no part of the %s of %s; keep start "
                               "below stop, and stop at most %" PRId64,
                               slice->start, stop, axes[slice->axis],
                               layout_text(builder, x->shape).text, length);
    *y = graph_slice(builder->graph, x, axis, (Range){slice->start, stop - slice->start});
    return true;
}

const LayerKind slice_layer = {
    {"slice", "A part of one axis, as start:stop in Python.", SECTION(Slice, slice_fields)},
    .build = build_slice,
};
