/* The memory planner, on graphs of made-up operators: a few by hand, and many at random. */
#include "base/random.h"
#include "model/graph/passes.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum { UNIT = TENSOR_ALIGNMENT, GRAPHS = 2000, MOST_NODES = 40 };

static void infer_two(Shape out[], const Node *node)
{
    out[0] = out[1] = node->result;
}

static const Op op_plain = {"plain", .infer = infer_given};
static const Op op_view = {"view", .is_view = true, .infer = infer_given};
static const Op op_over_first = {"over_first", .infer = infer_given, .overwrites = {BIT(0)}};
static const Op op_over_any = {"over_any", .infer = infer_given, .overwrites = {BIT(0) | BIT(1)}};
static const Op op_two = {"two", .infer = infer_two, .overwrites = {BIT(1), BIT(0)}};

static Arena arena;
static Graph *graph;
static Value *input;

static int begin(void **state)
{
    (void)state;
    graph = graph_new(&arena);
    input = graph_input(graph, "x", SHAPE(TYPE_U8, UNIT), REGION_BATCH, 0);
    return 0;
}

static int end(void **state)
{
    (void)state;
    arena_free(&arena);
    return 0;
}

static Value *add(const Op *op, Value *a, Value *b, int64_t bytes)
{
    return graph_add(graph, (Node){op, .in = {a, b}, .result = SHAPE(TYPE_U8, bytes)})->out[0];
}

static void a_chain_takes_turns_in_two_buffers(void **state)
{
    (void)state;
    Value *x = input;
    for (int i = 0; i < 6; i++)
        x = add(&op_plain, x, NULL, UNIT - 1);
    pass_plan_memory(graph);
    assert_int_equal(graph->arena_bytes, 2 * UNIT);
    assert_int_equal(graph->activation_bytes, 2 * UNIT);
}

static void only_the_last_reader_works_in_place(void **state)
{
    (void)state;
    Value *x = add(&op_plain, input, NULL, UNIT);
    Value *view = add(&op_view, x, NULL, UNIT);
    Value *early = add(&op_over_first, x, NULL, UNIT);
    Value *last = add(&op_over_first, view, early, UNIT);
    pass_plan_memory(graph);
    assert_int_equal(view->offset, x->offset);
    assert_int_not_equal(early->offset, x->offset);
    assert_int_equal(last->offset, x->offset);
}

static void a_gradient_lends_its_memory_until_it_is_written(void **state)
{
    (void)state;
    Value *before = add(&op_plain, input, NULL, UNIT);
    Value *during = add(&op_plain, before, NULL, UNIT);
    value_place(add(&op_plain, during, NULL, UNIT), "dw", REGION_GRADIENTS, 0);
    Value *after = add(&op_plain, input, NULL, UNIT);
    pass_plan_memory(graph);
    assert_int_equal(before->offset, 0);
    assert_int_equal(during->offset, UNIT);
    assert_int_equal(after->offset, UNIT);
}

/* The value whose memory a view shows. */
static const Value *under_views(const Value *value)
{
    while (value && value->producer && value->producer->op->is_view)
        value = value->producer->in[0];
    return value;
}

/* The nodes from the one that writes a value to the last that reads it, found by search. */
typedef struct Lifetime {
    int first, last;
} Lifetime;

static Lifetime lifetime_of(const Value *value)
{
    Lifetime life = {0};
    for (int n = 0; n < graph->node_count; n++) {
        const Node *node = graph->nodes[n];
        if (node == value->producer)
            life = (Lifetime){n, n};
        for (int i = 0; i < MAX_INPUTS && !node->op->is_view; i++)
            if (under_views(node->in[i]) == value)
                life.last = n;
    }
    if (value->region == REGION_GRADIENTS)
        life.last = graph->node_count;
    return life;
}

/* Whether the operator of `later` allows it the very memory of `earlier`. */
static bool may_overwrite(const Value *later, const Value *earlier)
{
    const Node *node = later->producer;
    unsigned reads = 0;
    for (int i = 0; i < MAX_INPUTS; i++)
        reads |= under_views(node->in[i]) == earlier ? BIT(i) : 0;
    return reads && !(reads & ~node->op->overwrites[node->out[1] == later]) &&
           later->offset == earlier->offset && shape_equal(later->shape, earlier->shape);
}

static int64_t end_of(const Value *value)
{
    return value->offset + shape_bytes(value->shape);
}

/* Returns how many values were computed in place. Value 0 is the input, outside the arena. */
static int check_no_overlap(uint32_t seed)
{
    int in_place = 0;
    for (int i = 1; i < graph->value_count; i++) {
        const Value *a = graph->values[i];
        assert_int_equal(a->offset % TENSOR_ALIGNMENT, 0);
        assert_true(a->offset >= 0 && end_of(a) <= graph->arena_bytes);
        assert_int_equal(a->offset, under_views(a)->offset);
        Lifetime life = lifetime_of(a);
        for (int j = i + 1; a == under_views(a) && j < graph->value_count; j++) {
            const Value *b = graph->values[j];
            if (b != under_views(b) || end_of(a) <= b->offset || end_of(b) <= a->offset)
                continue;
            int written = lifetime_of(b).first;
            if (written == life.last && may_overwrite(b, a))
                in_place++;
            else if (written <= life.last)
                fail_msg("graph %u: value %d overwrites the live value %d", seed, j, i);
        }
    }
    return in_place;
}

static void build_at_random(uint32_t seed)
{
    static const Op *const ops[] = {&op_plain, &op_view, &op_over_first, &op_over_any, &op_two};
    static const int64_t sizes[] = {1, UNIT, UNIT, UNIT + 1, 5 * (int64_t)UNIT};
    int64_t gradient_bytes = 0;
    for (uint32_t n = 0; n <= seed % MOST_NODES; n++) {
        RandomWords random = random_words(seed, 0, 0, n, 0);
        const uint32_t *word = random.word;
        const Op *op = ops[word[0] % COUNT_OF(ops)];
        /* One recent input, and one from anywhere. */
        Value *a = graph->values[larger(0, graph->value_count - 1 - (int)(word[1] % 3))];
        Value *b = graph->values[word[2] % graph->value_count];
        int64_t bytes = sizes[word[3] % COUNT_OF(sizes)];
        if (op != &op_view) {
            add(op, a, b, bytes);
        } else if (a->region == REGION_ARENA) {
            add(op, a, NULL, shape_bytes(a->shape));
        } else {
            continue;
        }
        if (op == &op_plain && word[3] >> 31) {
            value_place(graph->values[graph->value_count - 1], "dw", REGION_GRADIENTS,
                        gradient_bytes);
            gradient_bytes += round_up(bytes, UNIT);
        }
    }
}

static void no_two_live_values_overlap_in_random_graphs(void **state)
{
    int in_place = 0;
    for (uint32_t seed = 0; seed < GRAPHS; seed++) {
        begin(state);
        build_at_random(seed);
        pass_plan_memory(graph);
        assert_true(graph->activation_bytes <= graph->arena_bytes);
        in_place += check_no_overlap(seed);
        end(state);
    }
    assert_true(in_place > GRAPHS / 2);
}

#define WITH_GRAPH(test) cmocka_unit_test_setup_teardown(test, begin, end)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_GRAPH(a_chain_takes_turns_in_two_buffers),
        WITH_GRAPH(only_the_last_reader_works_in_place),
        WITH_GRAPH(a_gradient_lends_its_memory_until_it_is_written),
        WITH_GRAPH(no_two_live_values_overlap_in_random_graphs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
