/* What no recipe reaches. tests/peers/test_onnx.py runs the exports themselves. */
#include "cli/export/onnx/translate.h"
#include "model/operators/operators.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

static void an_operator_without_a_rule_is_refused_by_name(void **state)
{
    (void)state;
    static const Op op_novel = {"novel", .infer = infer_like_input};
    ScratchArena arena = {0};
    Graph *graph = graph_new(&arena);
    Value *stored = graph_input(graph, "inputs", SHAPE(TYPE_F32, 2, 3), REGION_BATCH, 0);
    Value *x = graph_normalize(graph, stored, NULL, NULL);
    graph->scope = "blocks.4";
    graph_add(graph, (Node){&op_novel, .in = {x}});

    OnnxModel onnx = onnx_start(&arena);
    const char *outputs;
    Error err;
    assert_false(onnx_translate(&outputs, &onnx, &(Model){.evaluation = &graph}, NULL, &err));
    assert_non_null(strstr(err.message, "blocks.4: Lockstep cannot write the operator novel"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_operator_without_a_rule_is_refused_by_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
