#include "base/config/numeral.h"
#include "base/config/settings.h"

#include <float.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#undef fail /* cmocka has its own */
#include <cmocka.h>

typedef struct Rule {
    Origin origin;
    Choice type;
    double momentum;
    struct Files {
        Origin origin;
        Path images;
    } files;
} Rule;

typedef struct Block {
    Origin origin;
    Variants layers;
    int64_t times;
} Block;

typedef struct Top {
    Origin origin;
    int64_t count;
    int64_t workers;
    double rate;
    bool shuffle;
    Choice mode;
    Path path;
    Pair kernel;
    Numbers weights;
    Duration warmup;
    Durations milestones;
    Ordinals devices;
    Variants layers;
    Rule rule;
} Top;

static const Field files_fields[] = {{FIELD(struct Files, images), .required = true}};
static const Section files = {"files", SECTION(struct Files, files_fields), .shorthand = "images"};
static const Field rule_fields[] = {
    {FIELD(Rule, type), .default_text = "adamw",
     .choices = (const char *[]){"adamw", "sgd", "lars", NULL}},
    {FIELD(Rule, momentum), .default_text = "0", .min = {CLOSED, 0}, .max = {OPEN, 1},
     .only = "sgd lars"},
    {FIELD(Rule, files), .section = &files, .only = "sgd"},
};
static const Section rule = {"rule", SECTION(Rule, rule_fields), .shorthand = "type"};
static const Section *const kinds[3];
static const Field block_fields[] = {
    {FIELD(Block, layers), .required = true, .variants = kinds},
    {FIELD(Block, times), .default_text = "1"},
};
static const Section block = {"block", SECTION(Block, block_fields), .shorthand = "layers"};
static const Section relu = {"relu", .size = sizeof(Origin)};
static const Section *const kinds[3] = {&relu, &block, NULL};
static const Field top_fields[] = {
    {FIELD(Top, count)},
    {FIELD(Top, workers), .default_text = "auto", .word = "auto", .min = {CLOSED, 0}},
    {FIELD(Top, rate)},
    {FIELD(Top, shuffle), .default_text = "true"},
    {FIELD(Top, mode), .choices = (const char *[]){"stop", "no", "off", NULL}},
    {FIELD(Top, path)},
    {FIELD(Top, kernel), .min = {CLOSED, 1}},
    {FIELD(Top, weights), .word = "balanced"},
    {FIELD(Top, warmup), .word = "never"},
    {FIELD(Top, milestones)},
    {FIELD(Top, devices), .default_text = "auto"},
    {FIELD(Top, layers), .variants = kinds},
    {FIELD(Top, rule), .section = &rule},
};
static const Section top_section = {"top", SECTION(Top, top_fields)};

static Arena arena;

static int free_arena(void **state)
{
    (void)state;
    arena_free(&arena);
    return 0;
}

static Item *parse(const char *text)
{
    Item *root = NULL;
    Error err;
    SourcePosition start = {.file = "r.yaml", .folder = "/recipes"};
    if (!document_parse(&root, &arena, text, strlen(text), start, &err))
        fail_msg("%s", err.message);
    return root;
}

static Top read_item(const Item *item)
{
    Top top;
    Error err;
    if (!settings_read(&top, &top_section, item, "", &arena, &err))
        fail_msg("%s", err.message);
    return top;
}

static Top read_text(const char *text)
{
    return read_item(parse(text));
}

static const char *written(Top top)
{
    return document_write(&arena, settings_write(&top, &top_section, &arena));
}

static void assert_refused(const char *text, const char *wanted)
{
    Top top;
    Error err = {0};
    if (settings_read(&top, &top_section, parse(text), "", &arena, &err) ||
        !strstr(err.message, wanted))
        fail_msg("%s\nwanted: %s\ngot: %s", text, wanted, err.message);
    assert_int_equal(err.kind, ERROR_INPUT);
}

static void the_schema_types_a_number(void **state)
{
    (void)state;
    static const char *const rates[] = {"1e-4", "1E-4", ".0001", "'0.000_1'", "+1.e-04"};
    for (int i = 0; i < COUNT_OF(rates); i++)
        assert_true(read_text(arena_format(&arena, "rate: %s", rates[i])).rate == 1e-4);
    static const struct {
        const char *text;
        int64_t value;
    } counts[] = {
        {"10_000", 10000},
        {"1e4", 10000},
        {"010", 10},
        {"\"7\"", 7},
        {"2.50e1", 25},
        {"100e-2", 1},
        {"0e99999999999999999999", 0},
        {"9.007199254740993e15", 9007199254740993},
        {"9223372036854775807", INT64_MAX},
        {"-9223372036854775808", INT64_MIN},
    };
    for (int i = 0; i < COUNT_OF(counts); i++)
        assert_int_equal(read_text(arena_format(&arena, "count: %s", counts[i].text)).count,
                         counts[i].value);
    static const char *const bad[] = {"1e-4x", ".nan", ".inf", "nan", "0x10",
                                      "1e",    "_1",   "1_",   "."};
    for (int i = 0; i < COUNT_OF(bad); i++)
        assert_refused(arena_format(&arena, "rate: %s", bad[i]), "expected a number, not");
}

static void numbers_are_written_short_and_exact(void **state)
{
    (void)state;
    static const char *const texts[] = {"0",
                                        "0.1",
                                        "0.0005",
                                        "-2.5",
                                        "100000",
                                        "1.0e-8",
                                        "1.25e-7",
                                        "1.0e+22",
                                        "4.9e-7",
                                        "5.0e-324",
                                        "0.30000000000000004"};
    Numeral numeral;
    for (int i = 0; i < COUNT_OF(texts); i++)
        assert_string_equal(numeral_text(strtod(texts[i], NULL)).text, texts[i]);
    double value = DBL_MAX;
    while (value > 0) {
        assert_true(numeral_parse(&numeral, numeral_text(value).text));
        assert_true(numeral.value == value);
        value /= 3.7;
    }
}

static void no_and_off_are_words_except_as_booleans(void **state)
{
    (void)state;
    assert_false(read_text("shuffle: no").shuffle);
    assert_false(read_text("shuffle: 'oFF'").shuffle);
    assert_true(read_text("shuffle: YES").shuffle);
    assert_true(read_text("shuffle: null").shuffle);
    assert_int_equal(read_text("mode: no").mode, 1);
    assert_string_equal(read_text("path: off").path.text, "/recipes/off");
    assert_non_null(strstr(written(read_text("mode: off")), "mode: \"off\""));
}

static void paths_expand_and_read_back(void **state)
{
    (void)state;
    setenv("HOME", "/home/me", 1);
    setenv("LOCKSTEP_SET", "/data", 1);
    setenv("LOCKSTEP_ODD", "/${A} $${B}: #'\"\n", 1);
    setenv("LOCKSTEP_LATIN", "/caf\xe9$\xe9${", 1);
    unsetenv("LOCKSTEP_UNSET");
    static const char *const cases[][2] = {
        {"./a//b/", "/recipes/a/b"},
        {"../a~", "/recipes/../a~"},
        {"~/a", "/home/me/a"},
        {"${LOCKSTEP_SET}/a", "/data/a"},
        {"${LOCKSTEP_SET:-x}", "/data"},
        {"${LOCKSTEP_UNSET:-~/d}/a", "/home/me/d/a"},
        {"${LOCKSTEP_UNSET:-${LOCKSTEP_SET}}/a", "/data/a"},
        {"$a/$${b}", "/recipes/$a/${b}"},
        {"${LOCKSTEP_ODD}", "/${A} $${B}: #'\"\n"},
        {"${LOCKSTEP_LATIN}", "/caf\xe9$\xe9${"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        Top top = read_text(arena_format(&arena, "path: %s", cases[i][0]));
        assert_string_equal(top.path.text, cases[i][1]);
        assert_string_equal(read_text(written(top)).path.text, cases[i][1]);
    }
    assert_refused("path: ${LOCKSTEP_UNSET}/a", "LOCKSTEP_UNSET is not set");
}

static void one_value_stands_for_a_list(void **state)
{
    (void)state;
    Top top = read_text("{kernel: 3, weights: 2, milestones: 3epochs, layers: {block: relu}}");
    assert_true(top.kernel.height == 3 && top.kernel.width == 3);
    assert_true(top.weights.count == 1 && top.weights.values[0] == 2);
    assert_true(top.milestones.count == 1 && top.milestones.values[0].amount == 3);
    assert_int_equal(top.milestones.values[0].unit, UNIT_EPOCHS);
    const Block *inner = top.layers.values[0].settings;
    assert_ptr_equal(inner->layers.values[0].section, &relu);
    assert_string_equal(inner->origin.path, "layers.block");
}

static void the_written_form_is_resolved_and_stable(void **state)
{
    (void)state;
    static const char *const resolved[] = {
        "workers: auto\nshuffle: true\ndevices: auto\nrule:\n  type: adamw\n",
        "workers: 0\nshuffle: false\nweights: []\nmilestones: []\ndevices: 2\nlayers: []\n"
        "rule:\n  type: sgd\n  momentum: 0\n",
        "workers: 2\nrate: 1.0e-8\nshuffle: true\nkernel: [3, 5]\nweights: balanced\nwarmup: 2.5%\n"
        "milestones: [1 epoch, 0.5 epochs, 0 steps, 1000000000000 tokens]\ndevices: [2, 0]\n"
        "layers:\n- relu\n- block:\n    layers: [relu]\n    times: 2\n"
        "rule:\n  type: sgd\n  momentum: 0.9\n  files: /a\n",
    };
    assert_string_equal(written(read_text("{warmup: never}")), resolved[0]);
    for (int i = 0; i < COUNT_OF(resolved); i++)
        assert_string_equal(written(read_text(resolved[i])), resolved[i]);
}

static void a_later_choice_drops_keys_that_no_longer_apply(void **state)
{
    (void)state;
    Item *root = parse("rule: {type: adamw, momentum: 0.9, files: {images: a}}");
    item_find(item_find(root, "rule"), "type")->place.layer = 1;
    Top top = read_item(root);
    assert_true(top.rule.momentum == 0);
    assert_null(top.rule.files.images.text);
}

static void a_scalar_beneath_a_map_is_its_shorthand(void **state)
{
    (void)state;
    Item *root = parse("rule: {momentum: 0.5}");
    item_find(root, "rule")->beneath = parse("lars");
    assert_int_equal(read_item(root).rule.type, 2);
}

static void later_checks_can_point_at_a_line(void **state)
{
    (void)state;
    Top top = read_text("count: ~\nrule:\n  type: sgd\n");
    assert_false(settings_given(&top.origin, "count"));
    assert_true(settings_given(&top.rule.origin, "type"));
    Error err;
    assert_false(settings_refuse(&err, &top.rule.origin, "type", "no"));
    assert_string_equal(err.message, "r.yaml:3:9: rule.type: no");
    assert_false(settings_refuse(&err, &top.rule.files.origin, "images", "no"));
    assert_string_equal(err.message, "r.yaml:3:3: rule.files.images: no");
}

static void mistakes_are_named(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"count: 1.5", "r.yaml:1:8: count: expected a whole number, not \"1.5\""},
        {"count: 1.0000000000000000001", "expected a whole number"},
        {"count: 9223372036854775808", "past the limit of 9223372036854775807"},
        {"rate: 1e999", "too large"},
        {"rate: 1e-999", "too small"},
        {"rate: 0,05", "\"0,05\"; a number has no comma"},
        {"{rate: 0,05}", "\"0,05\"; a number has no comma"},
        {"{rate:5}", "\"rate:5\"; put a space after the colon"},
        {"rule:\n  type:sgd", "\"type:sgd\"; put a space after the colon"},
        {"warmup: 5\u00a0epochs", "\"5<U+00A0>epochs\"; replace the no-break space"},
        {"workers: -1", "must be at least 0, or auto"},
        {"workers: [1]", "expected a whole number or auto, not a list"},
        {"shuffle: 1", "expected true or false"},
        {"shufle: no", "r.yaml:1:1: unknown key \"shufle\"; did you mean shuffle?"},
        {"{rule: sgd, momentum: 0.9}", "did you mean rule.momentum?"},
        {"momentum: 0.9", "unknown key \"momentum\"; expected count"},
        {"rule: {rate: 1}", "r.yaml:1:8: rule: unknown key \"rate\"; did you mean rate?"},
        {"rule.files.images: a", "write \"rule: {files: {images: ...}}\""},
        {"rule: {type: sgd, zzz: ~}", "expected type, momentum or files"},
        {"rule: {type: lars, zzz: ~}", "expected type or momentum"},
        {"rule: adam", "did you mean adamw?"},
        {"rule: zzz", "expected adamw, sgd or lars"},
        {"rule: {momentum: 0.9}", "only when rule.type is sgd or lars, and it is adamw by default"},
        {"rule: {type: lars, files: a}", "r.yaml:1:20: rule.files: applies only when"},
        {"rule: {type: sgd, momentum: 1}", "must be at least 0 and below 1"},
        {"rule: {type: sgd, files: {}}", "rule.files.images: this key is required"},
        {"layers: [relu, rleu]",
         "r.yaml:1:16: layers[1]: unknown name \"rleu\"; did you mean relu?"},
        {"layers: [block]", "layers[0].block.layers: this key is required"},
        {"layers: [relu: 1]", "expected no settings"},
        {"layers:\n- block:\n  times: 2", "r.yaml:3:3: layers[0]: \"times\" stands beside block"},
        {"warmup: 5", "5 alone is ambiguous"},
        {"warmup: 5 epcohs", "did you mean epochs?"},
        {"warmup: 1.5 steps", "not a whole number of steps"},
        {"warmup: -1 steps", "at least 0"},
        {"kernel: [1, 2, 3]", "not a list of 3"},
        {"kernel: [1, 0]", "kernel[1]: 0 is out of range"},
        {"weights: [1, ~]", "weights[1]: expected a number, not an empty value"},
        {"devices: 0", "at least 1, or auto"},
        {"devices: []", "at least 1"},
        {"path: ''", "empty"},
        {"path: ${A", "no closing brace"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        assert_refused(cases[i][0], cases[i][1]);
}

static void the_schema_has_every_key(void **state)
{
    (void)state;
    json_t *schema = settings_schema(&top_section);
    const json_t *properties = json_object_get(schema, "properties");
    assert_int_equal(json_object_size(properties), COUNT_OF(top_fields));
    assert_true(json_is_false(json_object_get(schema, "additionalProperties")));
    assert_true(json_is_true(json_object_get(json_object_get(properties, "shuffle"), "default")));
    json_decref(schema);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_schema_types_a_number),
        cmocka_unit_test(numbers_are_written_short_and_exact),
        cmocka_unit_test(no_and_off_are_words_except_as_booleans),
        cmocka_unit_test(paths_expand_and_read_back),
        cmocka_unit_test(one_value_stands_for_a_list),
        cmocka_unit_test(the_written_form_is_resolved_and_stable),
        cmocka_unit_test(a_later_choice_drops_keys_that_no_longer_apply),
        cmocka_unit_test(a_scalar_beneath_a_map_is_its_shorthand),
        cmocka_unit_test(later_checks_can_point_at_a_line),
        cmocka_unit_test(mistakes_are_named),
        cmocka_unit_test(the_schema_has_every_key),
    };
    return cmocka_run_group_tests(tests, NULL, free_arena);
}
