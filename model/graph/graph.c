#include "model/graph/graph.h"

Graph *graph_new(Arena *arena)
{
    Graph *graph = ARENA_NEW(arena, Graph, 1);
    graph->arena = arena;
    graph->scope = "";
    return graph;
}

static bool check_size(Shape shape, Error *err)
{
    if (shape_elements(shape) > MAX_TENSOR_ELEMENTS)
        return refuse(err,
                      "a tensor of %s is past the limit of %d elements; use a smaller layer or "
                      "batch.micro",
                      shape_text(shape).text, MAX_TENSOR_ELEMENTS);
    return true;
}

static Value *value_new(Graph *graph, Shape shape)
{
    graph->failed = graph->failed || !check_size(shape, &graph->error);
    if (graph->failed)
        return NULL;
    Value *value = ARENA_NEW(graph->arena, Value, 1);
    value->id = graph->value_count;
    value->shape = shape;
    ARENA_APPEND(graph->arena, graph->values, graph->value_count, value);
    return value;
}

void value_place(Value *value, const char *name, Region region, int64_t offset)
{
    if (value) {
        value->name = name;
        value->region = region;
        value->offset = offset;
    }
}

Value *graph_input(Graph *graph, const char *name, Shape shape, Region region, int64_t offset)
{
    Value *value = value_new(graph, shape);
    value_place(value, name, region, offset);
    return value;
}

void graph_infer(Graph *graph, Node *node)
{
    if (!graph->failed && node->op->check)
        graph->failed = !node->op->check(node, &graph->error);
    Shape shapes[MAX_OUTPUTS] = {0};
    if (!graph->failed)
        node->op->infer(shapes, node);
    for (int i = 0; i < MAX_OUTPUTS && !graph->failed; i++) {
        if (shapes[i].rank && !node->out[i])
            node->out[i] = value_new(graph, shapes[i]);
        if (node->out[i]) {
            node->out[i]->shape = shapes[i];
            node->out[i]->producer = node;
        }
    }
}

Node *graph_add(Graph *graph, Node node)
{
    node.graph = graph;
    node.scope = graph->scope;
    node.segment = graph->segment;
    if (!node.label)
        node.label = node.op->name ? node.op->name : kernel_name(node.op->kernel);
    Node *added = arena_copy(graph->arena, &node, sizeof node);
    graph_infer(graph, added);
    ARENA_APPEND(graph->arena, graph->nodes, graph->node_count, added);
    return added;
}

void graph_follow(Graph *graph, const Node *node)
{
    graph->scope = node->scope;
    graph->segment = node->segment;
}

void graph_compact(Graph *graph)
{
    int kept = 0;
    for (int i = 0; i < graph->node_count; i++)
        if (graph->nodes[i])
            graph->nodes[kept++] = graph->nodes[i];
    graph->node_count = kept;
}

int *graph_count_readers(const Graph *graph)
{
    int *readers = ARENA_NEW(graph->arena, int, graph->value_count);
    for (int n = 0; n < graph->node_count; n++)
        for (int i = 0; i < MAX_INPUTS; i++)
            if (graph->nodes[n]->in[i])
                readers[graph->nodes[n]->in[i]->id]++;
    return readers;
}

double graph_flops(const Graph *graph, Range nodes)
{
    double flops = 0;
    for (int64_t i = nodes.first; i < nodes.first + nodes.count; i++)
        if (graph->nodes[i]->op->flops)
            flops += graph->nodes[i]->op->flops(graph->nodes[i]);
    return flops;
}

double node_needed_flops(const Node *node, const Occupancy *occupancy)
{
    if (node->op->needed_flops && occupancy->tokens) /* only text is padded */
        return node->op->needed_flops(node, occupancy);
    return node->op->flops ? node->op->flops(node) : 0;
}

static Tensor tensor_of(const Value *value, void *const regions[REGION_COUNT])
{
    if (!value)
        return (Tensor){0};
    return (Tensor){(char *)regions[value->region] + value->offset, value->shape};
}

int graph_calls(Call *calls, const Graph *graph, Range nodes, void *const regions[REGION_COUNT])
{
    int count = 0;
    for (int64_t n = nodes.first; n < nodes.first + nodes.count; n++) {
        const Node *node = graph->nodes[n];
        if (node->op->is_view)
            continue;
        Call *call = &calls[count++];
        call->kernel = node->op->kernel;
        call->parameters = node->parameters;
        call->tf32 = graph->tf32;
        call->node = (int)n + 1;
        for (int i = 0; i < MAX_INPUTS; i++)
            call->in[i] = tensor_of(node->in[i], regions);
        for (int i = 0; i < MAX_OUTPUTS; i++)
            call->out[i] = tensor_of(node->out[i], regions);
    }
    return count;
}

void infer_like_input(Shape out[], const Node *node)
{
    out[0] = node->in[0]->shape;
}

void infer_given(Shape out[], const Node *node)
{
    out[0] = node->result;
    out[0].type = node->in[0]->shape.type;
}

void infer_result(Shape out[], const Node *node)
{
    out[0] = node->result;
}
