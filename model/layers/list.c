#include "model/layers/list.h"

#include "model/layers/wiring.h"

static const char *layout_remedy(unsigned takes, LayerLayout given)
{
    if (given == LAYOUT_IDS)
        return "start with token_embedding";
    if (takes == LAYOUT_IDS)
        return "it reads the input of model.type text_layers";
    if (given == LAYOUT_TEXT)
        return "model.type text_layers cannot have it";
    if (given == LAYOUT_IMAGE)
        return takes & LAYOUT_VECTOR ? "put flatten before it" : "put patches before it";
    if (given == LAYOUT_TOKENS)
        return "put it before patches";
    return takes & LAYOUT_IMAGE ? "put it before flatten" : "put it between patches and token_pool";
}

static const char *needed_text(unsigned takes)
{
    if (takes == LAYOUT_IMAGE)
        return "an image";
    if (takes == LAYOUT_IDS)
        return "the ids of tokens";
    if (takes == LAYOUTS_OF_FEATURES)
        return "features";
    if (takes & LAYOUT_IMAGE)
        return "samples of one size";
    return takes & LAYOUT_VECTOR ? "a vector or tokens" : "tokens";
}

static bool check_layout(const Builder *builder, const WiredLayer *layer, Shape x, Error *err)
{
    unsigned takes = layer->kind->takes ? layer->kind->takes : LAYOUTS_OF_FEATURES;
    LayerLayout given = layout_of(builder, x);
    return (takes & given) ||
           settings_refuse(err, &layer->settings->origin, NULL,
                           "it needs %s, but its input is %s; %s", needed_text(takes),
                           layout_text(builder, x).text, layout_remedy(takes, given));
}

/* A linear layer's tokens stay the rows of a matrix until a layer needs their shape, since a
 * reshape would keep its bias from fusing with an activation. */
typedef struct LayerOutput {
    Value *value;
    Shape shape;
} LayerOutput;

static Value *shaped(Graph *graph, LayerOutput x)
{
    return x.value->shape.rank == x.shape.rank ? x.value : graph_reshape(graph, x.value, x.shape);
}

static Value *rows(Graph *graph, LayerOutput x)
{
    return shaped(graph, (LayerOutput){x.value, SHAPE(x.shape.type, shape_rows(x.shape),
                                                      shape_columns(x.shape))});
}

static bool apply(Value **y, Builder *builder, const Wiring *wiring, const WiredLayer *layer,
                  const LayerOutput *outputs, Error *err)
{
    Graph *graph = builder->graph;
    const LayerKind *kind = layer->kind;
    LayerOutput x = outputs[layer->inputs[0]];
    if (kind->activation) {
        *y = graph_activation(graph, x.value, kind->activation);
        return true;
    }
    if (kind->build)
        return kind->build(y, builder, kind->takes_rows ? rows(graph, x) : shaped(graph, x),
                           layer->settings, err);
    Value **inputs = ARENA_NEW(graph->arena, Value *, layer->input_count);
    for (int i = 0; i < layer->input_count; i++)
        inputs[i] = shaped(graph, outputs[layer->inputs[i]]);
    if (kind == &residual_layer)
        inputs[0] = builder_drop_path(builder, inputs[0], layer->residual, wiring->residuals);
    return kind->merge(y, builder, inputs, layer->settings, err);
}

/* `outputs` holds those of the layers before it. */
static bool build_layer(LayerOutput *y, Builder *builder, const Wiring *wiring,
                        const WiredLayer *layer, const LayerOutput *outputs, Error *err)
{
    for (int i = 0; i < layer->input_count; i++)
        if (!check_layout(builder, layer, outputs[layer->inputs[i]].shape, err))
            return false;
    builder_enter(builder, (Scope){layer->name, layer->name});
    if (!apply(&y->value, builder, wiring, layer, outputs, err))
        return false;
    if (builder->graph->failed)
        return settings_refuse(err, &layer->settings->origin, NULL, "%s",
                               builder->graph->error.message);
    y->shape = y->value->shape;
    if (layer->kind->takes_rows || layer->kind->activation) {
        y->shape = outputs[layer->inputs[0]].shape;
        y->shape.dims[y->shape.rank - 1] = shape_columns(y->value->shape);
    }
    return true;
}

static void summarize(Builder *builder, const Wiring *wiring, const WiredLayer *layer, Shape output)
{
    if (!builder->is_first)
        return;
    builder_summarize(builder, layer->kind->section.name, &(Value){.shape = output});
    Texts *from = &builder->model->layers[builder->model->layer_count - 1].from;
    for (int i = 0; i < layer->input_count; i++)
        ARENA_APPEND(builder->graph->arena, from->values, from->count,
                     wiring->layers[layer->inputs[i]].name);
}

bool layer_list_build(Value **y, Builder *builder, Value *input, const LayerList *list, Error *err)
{
    Graph *graph = builder->graph;
    const Origin *origin = &builder->request->model->origin;
    Wiring wiring;
    if (!wiring_make(&wiring, list->layers, list->blocks, origin, graph->arena, err))
        return false;
    if (builder->request->model->drop_path > 0 && wiring.residuals < 2)
        return settings_refuse(err, origin, "drop_path",
                               "its rate rises from 0 over the `residual` layers, and the list has "
                               "%d; end a branch with a drop_path layer instead",
                               wiring.residuals);
    LayerOutput *outputs = ARENA_NEW(graph->arena, LayerOutput, wiring.count);
    outputs[0] = (LayerOutput){input, input->shape};
    for (int i = 1; i < wiring.count; i++) {
        const WiredLayer *layer = &wiring.layers[i];
        if (!build_layer(&outputs[i], builder, &wiring, layer, outputs, err)) {
            /* The line alone does not tell which use of the block this is. */
            if (layer->is_in_block)
                error_append(err, "this is layer %s", layer->name);
            return false;
        }
        summarize(builder, &wiring, layer, outputs[i].shape);
    }
    *y = shaped(graph, outputs[wiring.output]);
    return true;
}
