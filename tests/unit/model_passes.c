/* Each compiler pass, on a small graph that is built by hand. */
#include "kernels/update.h"
#include "model/graph/low_precision_copy.h"
#include "model/graph/passes.h"
#include "model/operators/operators.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum { ROWS = 4, WIDTH = 8, CHUNK_BYTES = CHUNK * sizeof(float) };

static Arena arena;
static Graph *graph;
static Model model;

static int begin(void **state)
{
    (void)state;
    graph = graph_new(&arena);
    model = (Model){0};
    return 0;
}

static int end(void **state)
{
    (void)state;
    arena_free(&arena);
    return 0;
}

static Value *vectors(void)
{
    return graph_input(graph, "x", SHAPE(TYPE_F32, ROWS, WIDTH), REGION_BATCH, 0);
}

static Value *images(void)
{
    return graph_input(graph, "x", SHAPE(TYPE_F32, ROWS, 4, 4, WIDTH), REGION_BATCH, 0);
}

/* Each takes one chunk. */
static Value *weight(Shape shape)
{
    Weight added = {.name = arena_format(&arena, "w%d", model.weight_count),
                    .kind = WEIGHT_PARAMETER,
                    .shape = shape,
                    .offset = model.chunks++ * CHUNK};
    ARENA_APPEND(&arena, model.weights, model.weight_count, added);
    return graph_input(graph, added.name, shape, REGION_WEIGHTS,
                       added.offset * (int64_t)sizeof(float));
}

static Value *matrix(void)
{
    return weight(SHAPE(TYPE_F32, WIDTH, WIDTH));
}

static Value *per_channel(void)
{
    return weight(SHAPE(TYPE_F32, WIDTH));
}

static Value *matmul(Value *x, Value *w)
{
    return graph_matmul(graph, x, w, (MatmulParameters){0});
}

static Value *relu(Value *x)
{
    return graph_activation(graph, x, ACTIVATION_RELU);
}

static Value *conv(Value *x, int32_t size, int32_t groups)
{
    ConvParameters parameters = {{{size, size}, {1, 1}, {size / 2, size / 2}}, .groups = groups};
    return graph_conv(graph, x, weight(SHAPE(TYPE_F32, WIDTH, size, size, WIDTH / groups)),
                      parameters);
}

static Value *batch_norm(Value *x)
{
    Value *moments = graph_moments(graph, x, 1)->out[0];
    Value *scale = per_channel();
    return graph_batch_norm(graph, x, moments, scale, per_channel(), (BatchNormParameters){0});
}

static void loss(Value *logits)
{
    Value *labels = graph_input(graph, "labels", SHAPE(TYPE_I32, ROWS), REGION_BATCH, 0);
    graph->loss =
        graph_cross_entropy(graph, logits, (ClassTargets){.labels = labels}, (LossParameters){0});
    value_place(graph->loss->out[0], "metrics", REGION_STATS, 0);
}

/* The nodes' labels in order. Also checks that every value is written before it is read. */
static const char *nodes(void)
{
    assert_false(graph->failed);
    bool *written = ARENA_NEW(&arena, bool, graph->value_count);
    const char *text = "";
    for (int n = 0; n < graph->node_count; n++) {
        const Node *node = graph->nodes[n];
        for (int i = 0; i < MAX_INPUTS; i++)
            if (node->in[i] && node->in[i]->region == REGION_ARENA)
                assert_true(written[node->in[i]->id]);
        for (int i = 0; i < MAX_OUTPUTS; i++)
            if (node->out[i])
                written[node->out[i]->id] = true;
        text = arena_format(&arena, "%s%s%s", text, n ? " " : "", node->label);
    }
    return text;
}

static bool backward_reads(const Value *value)
{
    for (int n = graph->node_count - 1; graph->nodes[n] != graph->loss; n--)
        for (int i = 0; i < MAX_INPUTS; i++)
            if (graph->nodes[n]->in[i] == value)
                return true;
    return false;
}

static void autocast_casts_each_value_once_and_keeps_biases_and_the_loss_in_fp32(void **state)
{
    (void)state;
    Value *x = vectors(), *w = matrix(), *b = per_channel();
    Value *left = graph_bias(graph, matmul(x, w), b);
    Value *sum = graph_sum(graph, left, matmul(x, matrix()));
    loss(sum);
    pass_autocast(graph, TYPE_BF16);
    assert_string_equal(nodes(), "cast cast matmul bias cast matmul add cast cross_entropy");
    assert_int_equal(sum->shape.type, TYPE_BF16);
    assert_int_equal(w->shape.type, TYPE_F32);
    assert_ptr_equal(left->producer->in[1], b);
    assert_int_equal(graph->loss->in[0]->shape.type, TYPE_F32);
    assert_int_equal(graph->loss->in[1]->shape.type, TYPE_I32);
}

static void fuse_gives_a_bias_to_its_activation_or_else_to_its_matmul(void **state)
{
    (void)state;
    Value *h = matmul(vectors(), matrix());
    h = relu(graph_bias(graph, h, per_channel()));
    h = matmul(h, matrix());
    loss(graph_bias(graph, h, per_channel()));
    pass_fuse(graph);
    assert_string_equal(nodes(), "matmul bias+relu matmul+bias cross_entropy");
}

static void fuse_keeps_a_value_that_has_two_readers_or_is_an_output(void **state)
{
    (void)state;
    Value *shared = graph_bias(graph, vectors(), per_channel());
    Value *output = graph_sum(graph, relu(shared), shared);
    value_place(output, "output", REGION_STATS, 0);
    relu(output);
    pass_fuse(graph);
    assert_string_equal(nodes(), "bias relu add relu");
}

static void a_fused_node_runs_after_its_new_inputs(void **state)
{
    (void)state;
    Value *x = images();
    Value *branch = batch_norm(x);
    Value *shortcut = conv(x, 1, 1);
    relu(graph_sum(graph, branch, shortcut));
    pass_fuse(graph);
    assert_string_equal(nodes(), "moments conv batch_norm+add+relu");
}

static void norms_fuse_with_pointwise_and_depthwise_convolutions_only(void **state)
{
    (void)state;
    Value *h = relu(batch_norm(conv(images(), 1, 1)));
    h = batch_norm(conv(h, 3, WIDTH));
    graph_moments(graph, conv(h, 3, 1), 1);
    pass_fuse(graph);
    pass_fuse_norms(graph, true);
    assert_string_equal(nodes(),
                        "conv+moments batch_norm+relu+conv+moments batch_norm conv moments");
}

static void a_norm_with_two_readers_is_not_fused_into_a_convolution(void **state)
{
    (void)state;
    Value *h = batch_norm(images());
    graph_sum(graph, conv(h, 1, 1), h);
    pass_fuse_norms(graph, true);
    assert_string_equal(nodes(), "moments batch_norm conv add");
}

static void in_evaluation_a_convolution_takes_the_norm_after_it(void **state)
{
    (void)state;
    Value *x = images(), *moments = weight(SHAPE(TYPE_F32, 1, 2, WIDTH)), *p = per_channel();
    const BatchNormParameters plain = {0};
    Value *h = graph_batch_norm(graph, conv(x, 3, 1), moments, p, p, plain);
    h = graph_batch_norm(graph, conv(h, 1, 1), moments, p, p, plain);
    h = graph_batch_norm(graph, conv(relu(h), 3, WIDTH), moments, p, p, plain);
    graph_sum(graph, h, conv(x, 3, 1));
    pass_fuse(graph);
    pass_fuse_norms(graph, false);
    assert_string_equal(nodes(), "conv batch_norm+conv+batch_norm+relu conv conv+batch_norm+add");
}

static void differentiate_adds_the_gradients_of_two_readers(void **state)
{
    (void)state;
    Value *x = vectors(), *first = per_channel(), *b = per_channel();
    Value *h = graph_bias(graph, graph_bias(graph, x, first), b);
    loss(graph_sum(graph, relu(h), h));
    pass_differentiate(graph);
    assert_string_equal(nodes(), "bias bias relu add cross_entropy "
                                 "activation_gradient add bias_gradient bias_gradient");
    assert_int_equal(graph->forward_nodes, 5);
    assert_ptr_equal(b->gradient->producer->in[0], graph->nodes[6]->out[0]);
    assert_int_equal(b->gradient->region, REGION_GRADIENTS);
    assert_int_equal(b->gradient->offset, CHUNK_BYTES);
}

static void both_uses_of_a_tied_embedding_accumulate_in_one_place(void **state)
{
    (void)state;
    Value *w = matrix();
    Value *ids = graph_input(graph, "ids", SHAPE(TYPE_I32, ROWS), REGION_BATCH, 0);
    loss(matmul(graph_embedding(graph, w, ids, NULL, -1), w));
    pass_differentiate(graph);
    assert_string_equal(nodes(), "embedding matmul cross_entropy matmul matmul scatter");
    const Value *earlier = w->gradient->producer->in[2];
    assert_non_null(earlier);
    assert_int_equal(earlier->region, REGION_GRADIENTS);
    assert_int_equal(earlier->offset, w->gradient->offset);
}

static void recompute_keeps_only_what_leaves_a_segment(void **state)
{
    (void)state;
    graph->segment = 1;
    Value *inner = matmul(vectors(), matrix());
    Value *gelu = graph_activation(graph, inner, ACTIVATION_GELU);
    Value *output = relu(matmul(gelu, matrix()));
    graph->segment = 0;
    loss(output);
    pass_differentiate(graph);
    assert_true(backward_reads(inner) && backward_reads(gelu));
    pass_recompute(graph);
    pass_prune(graph);
    assert_string_equal(nodes(), "matmul gelu matmul relu cross_entropy matmul gelu "
                                 "activation_gradient matmul matmul activation_gradient matmul");
    assert_false(backward_reads(inner) || backward_reads(gelu));
    assert_true(backward_reads(output));
}

static void a_cheap_node_is_repeated_just_before_its_reader(void **state)
{
    (void)state;
    Value *normalized = batch_norm(images());
    loss(graph_flatten(graph, conv(normalized, 3, 1)));
    pass_differentiate(graph);
    pass_repeat_cheap(graph);
    assert_string_equal(nodes(), "moments batch_norm conv transpose cross_entropy transpose "
                                 "batch_norm conv_weight_gradient conv_input_gradient "
                                 "batch_norm_gradient");
    assert_false(backward_reads(normalized));
}

static void prune_drops_dead_chains_and_unread_optional_outputs(void **state)
{
    (void)state;
    Value *pooled = graph_max_pool(graph, images(), (Window){.size = {2, 2}, .stride = {2, 2}});
    relu(relu(pooled));
    loss(graph_flatten(graph, pooled));
    assert_non_null(pooled->producer->out[1]);
    pass_prune(graph);
    assert_string_equal(nodes(), "max_pool transpose cross_entropy");
    assert_null(pooled->producer->out[1]);
    assert_null(graph->loss->out[1]);
}

static void a_weight_that_is_only_cast_is_read_from_its_low_precision_copy(void **state)
{
    (void)state;
    Value *w = matrix(), *b = per_channel();
    Value *h = matmul(vectors(), w);
    loss(graph_bias(graph, h, b));
    pass_autocast(graph, TYPE_BF16);
    low_precision_copy_lay_out(&model, graph);
    assert_int_equal(model.fp32_chunks, 1);
    assert_int_equal(model.weights[0].offset, CHUNK);
    assert_int_equal(model.weights[1].offset, 0);
    assert_int_equal(b->offset, 0);

    pass_differentiate(graph);
    pass_prune(graph);
    low_precision_copy_replace_casts(graph, &model);
    assert_string_equal(nodes(), "cast matmul bias cast cross_entropy cast bias_gradient matmul");
    assert_int_equal(h->producer->in[1]->region, REGION_LOW_PRECISION);
    assert_int_equal(h->producer->in[1]->offset, CHUNK_BYTES / 2);
    assert_int_equal(w->gradient->shape.type, TYPE_F32);
    assert_int_equal(w->gradient->offset, CHUNK_BYTES);
}

static void the_low_precision_copy_rounds_to_nearest_even(void **state)
{
    (void)state;
    const float weights[] = {1 + 0x1p-8F, 1 + 0x3p-8F, 1 + 0x1.1p-8F, -2, NAN};
    const uint16_t expected[] = {0x3f80, 0x3f82, 0x3f81, 0xc000, 0x7fc0};
    uint16_t found[COUNT_OF(weights)];
    low_precision_copy_round(found, TYPE_BF16, weights, COUNT_OF(weights));
    assert_memory_equal(found, expected, sizeof expected);
}

#define WITH_GRAPH(test) cmocka_unit_test_setup_teardown(test, begin, end)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_GRAPH(autocast_casts_each_value_once_and_keeps_biases_and_the_loss_in_fp32),
        WITH_GRAPH(fuse_gives_a_bias_to_its_activation_or_else_to_its_matmul),
        WITH_GRAPH(fuse_keeps_a_value_that_has_two_readers_or_is_an_output),
        WITH_GRAPH(a_fused_node_runs_after_its_new_inputs),
        WITH_GRAPH(norms_fuse_with_pointwise_and_depthwise_convolutions_only),
        WITH_GRAPH(a_norm_with_two_readers_is_not_fused_into_a_convolution),
        WITH_GRAPH(in_evaluation_a_convolution_takes_the_norm_after_it),
        WITH_GRAPH(differentiate_adds_the_gradients_of_two_readers),
        WITH_GRAPH(both_uses_of_a_tied_embedding_accumulate_in_one_place),
        WITH_GRAPH(recompute_keeps_only_what_leaves_a_segment),
        WITH_GRAPH(a_cheap_node_is_repeated_just_before_its_reader),
        WITH_GRAPH(prune_drops_dead_chains_and_unread_optional_outputs),
        WITH_GRAPH(a_weight_that_is_only_cast_is_read_from_its_low_precision_copy),
        WITH_GRAPH(the_low_precision_copy_rounds_to_nearest_even),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
