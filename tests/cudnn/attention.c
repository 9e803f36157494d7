/* test_cudnn_attention [all]: the real cuDNN judges the product's attention graphs, and compiles
 * kernels for them. That takes seconds each time, so only `all` tries every case everywhere. */
#include "kernels/cuda/attention_graphs.h"
#include "tests/cudnn/rig.h"

#include <dlfcn.h>

enum { FIRST_VERSION = 91800, TENTH = 6554 };

typedef struct Case {
    const char *name;
    int32_t sequences, longest, heads, head_size;
    uint32_t threshold;
    bool is_gpt; /* causal, with q, k and v joined */
    int64_t packed_rows;
    int usual_architecture; /* without `all` */
} Case;

static const Case cases[] = {
    {"RoBERTa", 25, 510, 8, 64, TENTH, false, 4096, 90},
    {"RoBERTa without dropout", 25, 510, 8, 64, 0, false, 4096, 100},
    {"GPT-2", 16, 1024, 12, 64, TENTH, true, 0, 80},
    {"GPT-2 without dropout", 16, 1024, 12, 64, 0, true, 0, 90},
    {"tiny GPT-2", 4, 48, 2, 32, TENTH, true, 0, 90},
    {"tiny RoBERTa without dropout", 4, 48, 2, 32, 0, false, 64, 0},
    {"packed GPT-2 without dropout", 8, 1024, 12, 64, 0, true, 2048, 0},
    {"heads of 128", 2, 2048, 16, 128, 0, true, 0, 0},
};

typedef struct Trial {
    const Case *c;
    int architecture;
} Trial;

static AttentionForm form_of(const Case *c, uint32_t layer)
{
    AttentionParameters parameters = {
        .dropout = {.stream = layer, c->threshold, 65536 / (65536 - (float)c->threshold)},
        .heads = c->heads,
        .longest = c->longest,
        .causal = c->is_gpt,
    };
    int64_t rows = c->packed_rows ? c->packed_rows : (int64_t)c->sequences * c->longest;
    int64_t width = (int64_t)c->heads * c->head_size;
    Call call = {.kernel = KERNEL_ATTENTION, .parameters = &parameters};
    static char somewhere[1 << 16];
    for (int i = 0; i < (c->is_gpt ? 1 : 3); i++)
        call.in[i] = (Tensor){somewhere, SHAPE(TYPE_BF16, rows, c->is_gpt ? 3 * width : width)};
    call.in[ATTENTION_SPANS].shape = SHAPE(TYPE_I32, c->sequences, 2);
    return attention_form(&call);
}

/* cuDNN can also fuse a graph that it does not recognize. The kernel's name tells. */
static void check_plan(Formula *formula, const char *kernel)
{
    enum { JSON_LIMIT = 8 << 20 };
    char *json = arena_allocate(&formula->descriptors.arena, JSON_LIMIT);
    int64_t count;
    Error err;
    assert_true(DNN(&err, cudnnBackendGetAttribute, formula->plan.descriptor,
                    CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION, CUDNN_TYPE_CHAR, JSON_LIMIT - 1,
                    &count, json));
    if (!strstr(json, kernel))
        fail_msg("the plan has no kernel named like %s", kernel);
    assert_int_equal(notes_of(&formula->plan, &formula->descriptors), NOTE(TENSOR_CORE));
}

static void both_directions_are_fused(void **state)
{
    const Trial *trial = *state;
    AttentionForm form = form_of(trial->c, 0);
    assert_true(attention_may_fuse(&form, trial->architecture));
    Descriptors owner = {0};
    Descriptor gpu;
    EngineTarget target = describe_gpu(&gpu, &owner, trial->architecture);
    Formula forward = {0}, gradient = {0};
    Error err;
    if (!attention_plan(&forward, &form, &target, &err) ||
        !attention_gradient_plan(&gradient, &form, &target, &err))
        fail_msg("%s", err.message);
    bool is_hopper = trial->architecture == 90;
    check_plan(&forward, is_hopper ? "sm90_flash_fprop" : "flash_fprop");
    check_plan(&gradient, is_hopper ? "sm90_flash_bprop" : "flash_bprop");
    /* No note marks the deterministic gradient, but it alone stores the scores' gradients. */
    int64_t scores = (int64_t)form.sequences * form.heads * form.length * form.length;
    assert_true(trial->architecture >= 100 || gradient.plan.workspace_bytes >= scores);
    formula_free(&forward);
    formula_free(&gradient);
    descriptors_free(&owner);
}

/* This shows that cuDNN does read the descriptors. */
static void an_odd_head_size_is_refused(void **state)
{
    (void)state;
    AttentionForm form = form_of(&(Case){"", 4, 48, 2, 20, .threshold = 0}, 0);
    assert_false(attention_may_fuse(&form, 90));
    Formula formula = {0};
    Descriptor gpu;
    EngineTarget target = describe_gpu(&gpu, &formula.descriptors, 90);
    Error err;
    assert_false(attention_plan(&formula, &form, &target, &err));
    formula_free(&formula);
}

static void blackwell_does_not_fuse_dropout(void **state)
{
    (void)state;
    AttentionForm form = form_of(&cases[0], 0);
    assert_false(attention_may_fuse(&form, 100));
}

/* Equal forms share their plans. */
static void layers_and_rungs_have_one_form(void **state)
{
    (void)state;
    Case top = cases[0];
    top.packed_rows = 0;
    AttentionForm a = form_of(&cases[0], 0), b = form_of(&top, 5);
    assert_memory_equal(&a, &b, sizeof a);
}

int main(int argc, char **argv)
{
    bool all = argc == 2 && strcmp(argv[1], "all") == 0;
    if (argc > 1 && !all) {
        fprintf(stderr, "usage: %s [all]\n", argv[0]);
        return 2;
    }
    if (!dlopen(LOADER, RTLD_NOW)) {
        fprintf(stderr, "%s\n", dlerror());
        return 1;
    }
    if (!rig_start(FIRST_VERSION))
        return SKIPPED;

    static const int architectures[] = {80, 89, 90, 100, 120};
    const struct CMUnitTest quick[] = {
        cmocka_unit_test(an_odd_head_size_is_refused),
        cmocka_unit_test(blackwell_does_not_fuse_dropout),
        cmocka_unit_test(layers_and_rungs_have_one_form),
    };
    Arena arena = {0};
    struct CMUnitTest *tests = NULL;
    int count = 0;
    for (const Case *c = cases; c < cases + COUNT_OF(cases); c++) {
        for (int a = 0; a < COUNT_OF(architectures); a++) {
            Trial trial = {c, architectures[a]};
            if (all ? trial.architecture >= 100 && c->threshold
                    : trial.architecture != c->usual_architecture)
                continue;
            struct CMUnitTest test = {
                arena_format(&arena, "%s on sm_%d", c->name, trial.architecture),
                both_directions_are_fused,
                .initial_state = arena_copy(&arena, &trial, sizeof trial)};
            ARENA_APPEND(&arena, tests, count, test);
        }
    }
    int failures = cmocka_run_group_tests(quick, NULL, NULL) +
                   _cmocka_run_group_tests("plans", tests, count, NULL, NULL);
    arena_free(&arena);
    return failures != 0;
}
