/* Values that follow each other in the same memory (views, and results computed in place) form one
 * buffer. Buffers are then placed largest first, each at the lowest offset that is free for its
 * whole life. The weights' gradients are there before them, and live to the end. */
#include "model/graph/passes.h"

#include <assert.h>
#include <stdlib.h>

typedef struct Buffer {
    int64_t bytes;
    int64_t offset;
    int first; /* the nodes from which and until which it is alive */
    int last;
    bool is_fixed;
} Buffer;

typedef struct Planner {
    Buffer *buffers;
    int count;
    Buffer **buffer_of; /* by value */
    int *last_reader;   /* by value; a view's readers count for the value under it */
} Planner;

static void find_last_readers(Planner *planner, const Graph *graph)
{
    for (int n = graph->node_count - 1; n >= 0; n--) {
        const Node *node = graph->nodes[n];
        int until = node->op->is_view ? planner->last_reader[node->out[0]->id] : n;
        for (int i = 0; i < MAX_INPUTS; i++)
            if (node->in[i] && planner->last_reader[node->in[i]->id] < until)
                planner->last_reader[node->in[i]->id] = until;
    }
}

static Buffer *input_buffer(const Planner *planner, const Node *node, int input)
{
    return node->in[input] ? planner->buffer_of[node->in[input]->id] : NULL;
}

/* A buffer that dies at node `n`, and that the node reads only where `output` may overwrite it. */
static Buffer *reusable_buffer(const Planner *planner, const Node *node, int n, int output)
{
    unsigned allowed = node->op->overwrites[output];
    for (int i = 0; i < MAX_INPUTS; i++) {
        Buffer *buffer = input_buffer(planner, node, i);
        bool reusable = buffer && buffer->last == n &&
                        shape_equal(node->in[i]->shape, node->out[output]->shape);
        for (int other = 0; reusable && other < MAX_INPUTS; other++)
            reusable = input_buffer(planner, node, other) != buffer || allowed & BIT(other);
        if (reusable)
            return buffer;
    }
    return NULL;
}

static void assign_buffer(Planner *planner, const Node *node, int n, int output)
{
    const Value *value = node->out[output];
    Buffer *buffer = node->op->is_view ? input_buffer(planner, node, 0)
                                       : reusable_buffer(planner, node, n, output);
    if (!buffer) {
        assert(!node->op->is_view);
        buffer = &planner->buffers[planner->count++];
        *buffer = (Buffer){round_up(shape_bytes(value->shape), TENSOR_ALIGNMENT), .first = n, n};
    }
    buffer->last = (int)larger(buffer->last, planner->last_reader[value->id]);
    planner->buffer_of[value->id] = buffer;
}

static void fix_gradient(Planner *planner, const Value *gradient, int first, int last)
{
    planner->buffers[planner->count++] =
        (Buffer){round_up(shape_bytes(gradient->shape), TENSOR_ALIGNMENT), gradient->offset, first,
                 last, .is_fixed = true};
}

static int compare_placing_order(const void *left, const void *right)
{
    const Buffer *a = *(Buffer *const *)left;
    const Buffer *b = *(Buffer *const *)right;
    if (a->is_fixed != b->is_fixed)
        return a->is_fixed ? -1 : 1;
    if (a->is_fixed && a->offset != b->offset)
        return a->offset < b->offset ? -1 : 1;
    if (a->bytes != b->bytes)
        return a->bytes > b->bytes ? -1 : 1;
    return (a > b) - (a < b);
}

/* Returns the arena's size. */
static int64_t place_buffers(const Planner *planner, Arena *arena)
{
    Buffer **order = ARENA_NEW(arena, Buffer *, planner->count);
    for (int i = 0; i < planner->count; i++)
        order[i] = &planner->buffers[i];
    qsort(order, planner->count, sizeof *order, compare_placing_order);

    /* The first `placed` of `order` are kept sorted by offset. */
    int64_t size = 0;
    for (int placed = 0; placed < planner->count; placed++) {
        Buffer *buffer = order[placed];
        int rivals = buffer->is_fixed ? 0 : placed;
        for (int i = 0; i < rivals && order[i]->offset < buffer->offset + buffer->bytes; i++)
            if (order[i]->first <= buffer->last && buffer->first <= order[i]->last)
                buffer->offset = larger(buffer->offset, order[i]->offset + order[i]->bytes);
        int at = placed;
        for (; at > 0 && order[at - 1]->offset > buffer->offset; at--)
            order[at] = order[at - 1];
        order[at] = buffer;
        size = larger(size, buffer->offset + buffer->bytes);
    }
    return size;
}

static int64_t most_activation_bytes(const Planner *planner, const Graph *graph)
{
    int64_t *changes = ARENA_NEW(graph->arena, int64_t, graph->node_count + 1);
    for (const Buffer *at = planner->buffers; at < planner->buffers + planner->count; at++) {
        if (at->is_fixed)
            continue;
        changes[at->first] += at->bytes;
        changes[at->last + 1] -= at->bytes;
    }
    int64_t most = 0;
    for (int64_t n = 0, alive = 0; n < graph->node_count; n++) {
        alive += changes[n];
        most = larger(most, alive);
    }
    return most;
}

void pass_plan_memory(Graph *graph)
{
    Planner planner = {
        .buffers = ARENA_NEW(graph->arena, Buffer, graph->value_count),
        .buffer_of = ARENA_NEW(graph->arena, Buffer *, graph->value_count),
        .last_reader = ARENA_NEW(graph->arena, int, graph->value_count),
    };
    find_last_readers(&planner, graph);
    for (int n = 0; n < graph->node_count; n++) {
        for (int i = 0; i < MAX_OUTPUTS; i++) {
            const Value *out = graph->nodes[n]->out[i];
            if (out && out->region == REGION_ARENA)
                assign_buffer(&planner, graph->nodes[n], n, i);
            else if (out && out->region == REGION_GRADIENTS)
                fix_gradient(&planner, out, n, graph->node_count);
        }
    }
    graph->activation_bytes = most_activation_bytes(&planner, graph);
    graph->arena_bytes = place_buffers(&planner, graph->arena);
    for (int id = 0; id < graph->value_count; id++)
        if (planner.buffer_of[id])
            graph->values[id]->offset = planner.buffer_of[id]->offset;
}
