#include "base/config/document.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#undef fail /* cmocka has its own */
#include <cmocka.h>

static Arena arena;
static const SourcePosition start = {.file = "r.yaml", .folder = "/recipes", .layer = 3};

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
    if (!document_parse(&root, &arena, text, strlen(text), start, &err))
        fail_msg("%s", err.message);
    return root;
}

static void assert_refused(const char *text, const char *place, const char *cause)
{
    Item *root;
    Error err = {0};
    bool parsed = document_parse(&root, &arena, text, strlen(text), start, &err);
    if (parsed || strncmp(err.message, place, strlen(place)) != 0 || !strstr(err.message, cause))
        fail_msg("%.60s\nwanted: %s ... %s\ngot: %s", text, place, cause, err.message);
    assert_int_equal(err.kind, ERROR_INPUT);
}

static void assert_same(const Item *a, const Item *b)
{
    assert_int_equal(a->kind, b->kind);
    assert_int_equal(a->count, b->count);
    if (a->kind == ITEM_SCALAR)
        assert_string_equal(a->text, b->text);
    for (int i = 0; i < a->count; i++) {
        if (a->kind == ITEM_MAP)
            assert_same(a->keys[i], b->keys[i]);
        assert_same(a->values[i], b->values[i]);
    }
}

static const char *repeated(const char *piece, int times)
{
    size_t length = strlen(piece);
    char *text = arena_allocate(&arena, length * times + 1);
    for (size_t i = 0; i < length * times; i++)
        text[i] = piece[i % length];
    return text;
}

static void items_know_their_place(void **state)
{
    (void)state;
    Item *micro = item_find(item_find(parse("seed: 1\nbatch:\n  micro: 32\n"), "batch"), "micro");
    assert_string_equal(micro->text, "32");
    assert_string_equal(micro->place.folder, "/recipes");
    assert_int_equal(micro->place.layer, 3);
    Error err;
    assert_false(item_refuse(&err, micro, "batch.micro", "too small"));
    assert_string_equal(err.message, "r.yaml:3:10: batch.micro: too small");
}

static void only_plain_spellings_are_null(void **state)
{
    (void)state;
    const Item *root = parse("a:\nb: ~\nc: null\nd: 'null'\ne: ''\nf: no\n");
    assert_int_equal(root->count, 6);
    for (int i = 0; i < root->count; i++)
        assert_int_equal(root->values[i]->kind, i < 3 ? ITEM_NULL : ITEM_SCALAR);
}

static void marks_and_line_ends_change_nothing(void **state)
{
    (void)state;
    const Item *plain = parse("a: 1\nb:\n  - x\n");
    assert_same(plain, parse("\ufeffa: 1\r\nb:\r\n  - x"));
    assert_same(plain, parse("\ufeff---\r\na: 1\r\nb:\r\n  - x\r\n...\r\n"));
    assert_int_equal(item_find(parse("\ufeffa: 1"), "a")->place.column, 4);
}

static void aliases_are_copies(void **state)
{
    (void)state;
    Item *root = parse("a: &x {inner: {n: 1}}\nb: *x\nc: {<<: *x}");
    item_put(&arena, item_find(item_find(root, "b"), "inner"), "n", item_scalar(&arena, "2"));
    item_remove(item_find(item_find(root, "c"), "inner"), "n");
    assert_same(root, parse("{a: {inner: {n: 1}}, b: {inner: {n: 2}}, c: {inner: {}}}"));
}

static void own_keys_win_then_earlier_merges(void **state)
{
    (void)state;
    const Item *root = parse("x: &x {a: 1, b: 1}\ny: &y {b: 2, c: 2}\nz: {<<: [*x, *y], a: 3}");
    assert_same(item_find(root, "z"), parse("{a: 3, b: 1, c: 2}"));
}

static void mistakes_are_named(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        {"", "r.yaml:1:1: ", "empty"},
        {"---\n# nothing\n", "r.yaml:1:1: ", "empty"},
        {"a: 1\nb: 2\na: 3", "r.yaml:3:1: ", "\"a\" is repeated; it was first stated on line 1"},
        {"a: 1\n---\nb: 2", "r.yaml:2:1: ", "second YAML document"},
        {"a: !!float 1", "r.yaml:1:4: ", "tag"},
        {"a: !mine [1]", "r.yaml:1:4: ", "\"!mine\""},
        {"[a, b]: 1", "r.yaml:1:1: ", "a word as a key, not a list"},
        {"a:\n\tb: 1", "r.yaml:2:1: ", "a tab in the indentation"},
        {"a:\n  b: 1\n\tc: 2", "r.yaml:3:1: ", "a tab in the indentation"},
        {"a:\n  b: 1\n  \tc: 2", "r.yaml:3:3: ", "a tab in the indentation"},
        {"a: 1\nb: caf\xe9 x\n", "r.yaml:2:", "invalid UTF-8"},
        {"a: \x01", "r.yaml:1:4: ", "U+0001"},
        {"a: \"\\0\"", "r.yaml:1:4: ", "U+0000"},
        {"a:\n  b:1\n  c: 2", "r.yaml:2:3: ", "\"b:1\"; put a space after the colon"},
        {"a:\n  b:1\n\n  c: 2", "r.yaml:2:3: ", "\"b:1\"; put a space after the colon"},
        {"a:\n  b: 1\n  c:2\nd: 3", "r.yaml:3:3: ", "\"c:2\"; put a space after the colon"},
        {"a: 1\nb:\u00a02\n", "r.yaml:2:1: ", "\"b:<U+00A0>2\"; replace the no-break space"},
        {"a: {b: ${HOME}/x}", "r.yaml:1:9: ", "needs quotes"},
        {"a: [1, 2\nb: 3", "r.yaml:2:2: ", "from line 1"},
        {"a: *x", "r.yaml:1:4: ", "&x"},
        {"a: &x [*x]", "r.yaml:1:8: ", "&x"},
        {"a: {<<: 1}", "r.yaml:1:9: ", "after <<"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        assert_refused(cases[i][0], cases[i][1], cases[i][2]);
}

static void limits_are_named(void **state)
{
    (void)state;
    assert_refused(repeated("#", DOCUMENT_MAX_BYTES + 1), "r.yaml:1:1: ", "limit of 1048576");

    const char *deepest = arena_format(&arena, "%s%s", repeated("[", DOCUMENT_MAX_DEPTH),
                                       repeated("]", DOCUMENT_MAX_DEPTH));
    assert_int_equal(parse(deepest)->count, 1);
    assert_refused(repeated("[", 100000), "r.yaml:1:65: ", "limit of 64");
    assert_refused(
        arena_format(&arena, "- &a %.*s\n- [*a]", 2 * DOCUMENT_MAX_DEPTH - 2, deepest + 1),
        "r.yaml:2:4: ", "limit of 64");

    const char *doubling = "- &a [x]\n";
    assert_refused(arena_format(&arena, "%s%s", doubling, repeated("- &a [*a, *a]\n", 40)),
                   "r.yaml:", "limit of 100000");

    assert_refused(
        arena_format(&arena, "- &a %s\n%s", repeated("x", 1 << 19), repeated("- *a\n", 2)),
        "r.yaml:3:3: ", "limit of 1048576");

    assert_refused(repeated("- &a x\n", DOCUMENT_MAX_NAMES + 1), "r.yaml:1001:", "limit of 1000");
    const char *keys = "";
    for (int i = 0; i <= DOCUMENT_MAX_NAMES; i++)
        keys = arena_format(&arena, "%sk%d:\n", keys, i);
    assert_refused(keys, "r.yaml:1001:1: ", "limit of 1000");
}

static void a_value_has_no_lines(void **state)
{
    (void)state;
    SourcePosition place = {.file = "command line"};
    Item *value;
    Error err;
    assert_true(document_parse_value(&value, &arena, "10%", place, "data.valid", &err));
    assert_false(item_refuse(&err, value, "data.valid", "too few"));
    assert_string_equal(err.message, "command line: data.valid: too few");
    assert_false(document_parse_value(&value, &arena, "", place, "seed", &err));
    assert_non_null(strstr(err.message, "command line: seed: the value is empty"));
}

static void what_is_written_reads_back(void **state)
{
    (void)state;
    static const char *const texts[] = {"",
                                        "~",
                                        "null",
                                        "<<",
                                        " a ",
                                        "a: b",
                                        "a #b",
                                        "a\nb",
                                        "\t",
                                        "\x01\x7f",
                                        "'\"\\",
                                        "*x",
                                        "---",
                                        "[1, 2]",
                                        "5%",
                                        "- a",
                                        "\u00e9\u2028\U0001F600"};
    Item *root = parse("{a: [], b: {}, c: null, d: [{e: [1, 2]}, [], ~]}");
    for (int i = 0; i < COUNT_OF(texts); i++) {
        Item *list = item_new(&arena, ITEM_LIST);
        item_append(&arena, list, item_scalar(&arena, texts[i]));
        item_put(&arena, root, texts[i], list);
        item_append(&arena, item_find(root, "d"), item_scalar(&arena, texts[i]));
    }
    assert_same(root, parse(document_write(&arena, root)));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(items_know_their_place),
        cmocka_unit_test(only_plain_spellings_are_null),
        cmocka_unit_test(marks_and_line_ends_change_nothing),
        cmocka_unit_test(aliases_are_copies),
        cmocka_unit_test(own_keys_win_then_earlier_merges),
        cmocka_unit_test(mistakes_are_named),
        cmocka_unit_test(limits_are_named),
        cmocka_unit_test(a_value_has_no_lines),
        cmocka_unit_test(what_is_written_reads_back),
    };
    return cmocka_run_group_tests(tests, NULL, free_arena);
}
