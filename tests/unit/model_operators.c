/* The general operators in one graph, whose gradients are compared with finite differences. Its
 * values have several readers, and its weights meet them in every position. */
#include "model/graph/passes.h"
#include "model/operators/operators.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

enum { SAMPLES = 3, WEIGHT_ROOM = 512, MAX_WEIGHTS = 16, REGION_BYTES = 1 << 18 };

static Arena arena;
static Graph *graph;
static Value *weights[MAX_WEIGHTS];
static int weight_count;

static Value *weight_of(Shape shape)
{
    int64_t offset = (int64_t)sizeof(float) * WEIGHT_ROOM * weight_count;
    return weights[weight_count++] = graph_input(graph, "w", shape, REGION_WEIGHTS, offset);
}

#define WEIGHT(...) weight_of(SHAPE(TYPE_F32, __VA_ARGS__))

static Value *branches(void)
{
    ConvParameters doubling = {{{2, 3}, {2, 2}, {1, 2}}, .groups = 2, .dilation = {1, 2}};
    Value *x = graph_sum(graph, WEIGHT(SAMPLES, 1, 3, 4), WEIGHT(2, 1, 1));
    x = graph_conv_transpose(graph, x, WEIGHT(4, 2, 3, 2), doubling, (Pair){0, 1}); /* 3x2x6x4 */
    Value *gate = graph_activation(graph, WEIGHT(SAMPLES, 1, 6, 1), ACTIVATION_SIGMOID);
    x = graph_sum(graph, graph_multiply(graph, x, gate), x);
    Value *left = graph_slice(graph, x, 3, (Range){0, 3});
    Value *right = graph_slice(graph, x, 3, (Range){2, 2});
    Value *outer = graph_multiply(graph, WEIGHT(2, 1, 2), WEIGHT(SAMPLES, 1, 6, 1));
    x = graph_concat(graph, left, graph_multiply(graph, right, right), 3);
    x = graph_concat(graph, graph_concat(graph, x, outer, 3), left, 3);
    Value *tokens = graph_reshape(graph, x, SHAPE(TYPE_F32, SAMPLES, 12, 10));
    Value *first = graph_reshape(graph, WEIGHT(10), SHAPE(TYPE_F32, 1, 1, 10));
    tokens = graph_concat(graph, first, tokens, 1);
    tokens = graph_sum(graph, tokens, graph_slice(graph, WEIGHT(15, 10), 0, (Range){1, 13}));
    Value *scale = WEIGHT(10);
    tokens = graph_multiply(graph, scale, graph_rms_norm(graph, tokens, scale, 1e-3F));
    return graph_reshape(graph, tokens, SHAPE(TYPE_F32, SAMPLES, 130));
}

/* The labels, the targets and the header are all zeros. */
static void build(DataType type)
{
    graph = graph_new(&arena);
    weight_count = 0;
    RngCounters rng = {.place = graph_input(graph, "place", SHAPE(TYPE_I32, 4), REGION_BATCH, 0)};
    Value *y = branches();
    DropoutParameters half = {.seed = 1, .threshold = 32768, .scale = 2};
    y = graph_sum(graph, y, graph_drop_path(graph, y, rng, half));
    y = graph_sum(graph, y, weight_of(y->shape));
    Value *labels = graph_input(graph, "labels", SHAPE(TYPE_I32, SAMPLES), REGION_BATCH, 0);
    Value *targets = graph_input(graph, "targets", y->shape, REGION_BATCH, 0);
    graph->loss = graph_squared_error(graph, y, labels, targets, (LossParameters){.scale = 1});
    value_place(graph->loss->out[0], "metrics", REGION_STATS, 0);
    if (type != TYPE_F32)
        pass_autocast(graph, type);
    pass_fuse(graph);
    pass_differentiate(graph);
    pass_prune(graph);
    pass_plan_memory(graph);
    assert_false(graph->failed);
    assert_true(graph->arena_bytes <= REGION_BYTES);
}

typedef struct Machine {
    Device *device;
    Program *program;
    float *weights, *gradients, *metrics;
} Machine;

static Machine machine_open(DataType type)
{
    build(type);
    Machine machine;
    Error err;
    void *regions[REGION_COUNT];
    assert_true(cpu_backend.open(&machine.device, 0, &err));
    for (int i = 0; i < REGION_COUNT; i++) {
        assert_true(cpu_backend.allocate(&regions[i], machine.device, REGION_BYTES, &err));
        memset(regions[i], 0, REGION_BYTES);
    }
    machine.weights = regions[REGION_WEIGHTS];
    machine.gradients = regions[REGION_GRADIENTS] = regions[REGION_ARENA];
    machine.metrics = regions[REGION_STATS];
    for (int i = 0; i < WEIGHT_ROOM * MAX_WEIGHTS; i++)
        machine.weights[i] = (float)(i * 37 % 101) / 50 - 1;
    Call *calls = ARENA_NEW(&arena, Call, graph->node_count);
    int count = graph_calls(calls, graph, (Range){0, graph->node_count}, regions);
    assert_true(cpu_backend.compile(&machine.program, machine.device, calls, count, &err));
    return machine;
}

static double loss_of(const Machine *machine)
{
    Error err;
    assert_true(cpu_backend.run(machine->device, machine->program, &err));
    return machine->metrics[METRIC_LOSS];
}

static double finite_difference(const Machine *machine, int64_t index)
{
    const float step = 0x1p-7F, value = machine->weights[index];
    machine->weights[index] = value + step;
    double ahead = loss_of(machine);
    machine->weights[index] = value - step;
    double behind = loss_of(machine);
    machine->weights[index] = value;
    return (ahead - behind) / (2 * step);
}

static void check_gradients(DataType type, double tolerance)
{
    Machine exact = machine_open(TYPE_F32), machine = machine_open(type);
    loss_of(&machine);
    for (int64_t w = 0; w < weight_count; w++) {
        double errors = 0, squares = 0;
        for (int64_t i = 0; i < shape_elements(weights[w]->shape); i++) {
            double expected = finite_difference(&exact, w * WEIGHT_ROOM + i);
            double error = machine.gradients[w * WEIGHT_ROOM + i] - expected;
            errors += error * error;
            squares += expected * expected;
        }
        if (!(sqrt(errors / squares) <= tolerance))
            fail_msg("the gradient of weight %d is off by %g", (int)w, sqrt(errors / squares));
    }
    cpu_backend.close(exact.device);
    cpu_backend.close(machine.device);
}

static void gradients_match_finite_differences(void **state)
{
    (void)state;
    check_gradients(TYPE_F32, 0.002);
    check_gradients(TYPE_F16, 0.01);
    check_gradients(TYPE_BF16, 0.08);
}

/* Only the convolution and the loss need a cast. */
static void chains_fuse_and_weights_are_not_cast(void **state)
{
    (void)state;
    build(TYPE_BF16);
    const char *text = "";
    for (int n = 0; n < graph->forward_nodes && graph->nodes[n] != graph->loss; n++)
        text = arena_format(&arena, "%s%s ", text, graph->nodes[n]->label);
    assert_string_equal(text, "broadcast_add cast cast conv_transpose cast sigmoid multiply+add "
                              "slice slice multiply multiply concat+concat+concat reshape reshape "
                              "concat slice broadcast_add rms_norm multiply reshape drop_path "
                              "multiply+add broadcast_add cast ");
}

static void assert_refused(const Value *result, const char *words)
{
    assert_null(result);
    assert_non_null(strstr(graph->error.message, words));
    graph->failed = false;
}

static void shapes_that_do_not_fit_are_refused(void **state)
{
    (void)state;
    graph = graph_new(&arena);
    weight_count = 0;
    Value *x = WEIGHT(2, 4, 4, 3), *other = WEIGHT(2, 4, 5, 3), *w = WEIGHT(3, 3, 3, 3);
    assert_refused(graph_sum(graph, x, other), "2x4x4x3 and 2x4x5x3 do not broadcast");
    assert_refused(graph_multiply(graph, x, other), "do not broadcast");
    assert_refused(graph_concat(graph, x, other, 3), "only in dimension 3");
    ConvParameters conv = {{{3, 3}, {1, 1}, {0, 0}}, .groups = 1, .dilation = {2, 2}};
    assert_refused(graph_conv(graph, x, w, conv), "a 5x5 kernel does not fit");
    assert_refused(graph_conv_transpose(graph, x, w, conv, (Pair){0, 1}), "less than the stride");
    conv.window.padding[0] = 4;
    assert_refused(graph_conv_transpose(graph, x, w, conv, (Pair){0, 0}), "an output of 0x8");
    conv = (ConvParameters){{{3, 3}, {1, 1}, {9999, 9999}}, .groups = 1, .dilation = {9999, 9999}};
    assert_refused(graph_conv(graph, x, w, conv), "use a smaller dilation");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gradients_match_finite_differences),
        cmocka_unit_test(chains_fuse_and_weights_are_not_cast),
        cmocka_unit_test(shapes_that_do_not_fit_are_refused),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    arena_free(&arena);
    return failures;
}
