/* What a percentage holds out of text and tokens, and how much text a target stands for. */
#include "tests/unit/data_text_fixture.h"

#include <math.h>

#define LINES TEXT_FILE "sequence_length: 4\n"
#define STREAM TEXT_FILE "sequence_length: 64\nsplit: stream\n"
#define TOKENS "format: tokens\ntrain: a\nsequence_length: 4\n"

static void assert_parts(const char *yaml, const char *train, const char *valid)
{
    Dataset *dataset = open_data(yaml);
    assert_string_equal(spell_split(dataset, SPLIT_TRAIN), train);
    assert_string_equal(spell_split(dataset, SPLIT_VALID), valid);
    dataset_free(dataset);
}

/* The letters that validation has. Training must have all the others up to `last`, and no more. */
static const char *held_letters(const char *yaml, char last)
{
    Dataset *dataset = open_data(yaml);
    const char *train = spell_split(dataset, SPLIT_TRAIN);
    const char *valid = spell_split(dataset, SPLIT_VALID);
    dataset_free(dataset);
    const char *held = "";
    for (char letter = 'a'; letter <= last; letter++) {
        assert_true(!strchr(train, letter) != !strchr(valid, letter));
        if (strchr(valid, letter))
            held = arena_format(&arena, "%s%c", held, letter);
    }
    return held;
}

/* A long line or record of each letter, twice. */
static void write_documents(const char *before, const char *after)
{
    const char *text = "";
    for (int i = 0; i < 20; i++) {
        char line[12] = {0};
        memset(line, 'a' + i % 10, sizeof line - 1);
        text = arena_format(&arena, "%s%s%s%s\n", text, before, line, after);
    }
    write_string("a", text);
}

static void documents_are_held_out_whole_with_their_equals(void **state)
{
    (void)state;
    for (int seed = 0; seed < 3; seed++) {
        const char *yaml = arena_format(&arena, TEXT_FILE "valid: 30%%\nsplit_seed: %d\n", seed);
        write_documents("", "");
        ask_for(&next_token_targets);
        const char *held = held_letters(arena_format(&arena, "%ssequence_length: 4", yaml), 'j');
        assert_int_equal(strlen(held), 3);
        ask_for(&masked_token_targets);
        yaml = arena_format(&arena, "%ssequence_length: 7\n", yaml);
        assert_string_equal(held_letters(yaml, 'j'), held);
        write_documents("{\"t\": \"", "\"}");
        yaml = arena_format(&arena, "%sfield: t\n", yaml);
        assert_string_equal(held_letters(yaml, 'j'), held);
        assert_string_equal(held_letters(arena_format(&arena, "%ssplit: stream", yaml), 'j'), held);
    }
}

static void each_side_gets_a_document_whatever_the_percentage(void **state)
{
    (void)state;
    write_documents("", "");
    ask_for(&next_token_targets);
    assert_int_equal(strlen(held_letters(LINES "valid: 0.1%", 'j')), 1);
    assert_int_equal(strlen(held_letters(LINES "valid: 99.9%", 'j')), 9);
}

static void a_stream_gives_its_end(void **state)
{
    (void)state;
    ask_for(&next_token_targets);
    write_string("a/1", "ab\n\ncd\n");
    write_string("a/2", "efgh\n\nijkl\nm\n");
    assert_parts(STREAM "valid: 40%", "[ab\n\ncd\n$efgh\n>b\n\ncd\n$efgh\n$]",
                 "[\nijkl\nm\n>ijkl\nm\n$]");
    /* The cut moves by a byte to the end of a line. */
    assert_parts(STREAM "valid: 30%", "[ab\n\ncd\n$efgh\n\n>b\n\ncd\n$efgh\n\n$]",
                 "[ijkl\nm\n>jkl\nm\n$]");
}

static void a_single_line_is_cut_between_words_or_characters(void **state)
{
    (void)state;
    ask_for(&next_token_targets);
    write_string("a", "abcd efgh ijkl mnop");
    assert_parts(STREAM "valid: 25%", "[abcd efgh ijkl\n>bcd efgh ijkl\n$]", "[ mnop\n>mnop\n$]");
    assert_parts(LINES "valid: 25%", "[abcd>bcd ][ efg>efgh][h ij> ijk][kl>l$]",
                 "[ mno>mnop][p>$]");
    write_string("a", "abcd\xE6\x97\xA5xy");
    assert_parts(STREAM "valid: 40%", "[abcd\n>bcd\n$]", "[\xE6\x97\xA5xy\n>\x97\xA5xy\n$]");
}

static void token_files_give_their_end(void **state)
{
    (void)state;
    write_file("a/1", VALUES(uint16_t, 1, 2, 3, 4, 5, 6, 7, 8), TEXT(""));
    write_file("a/2", VALUES(uint16_t, 9, 300), TEXT(""));
    ask_for(&next_token_targets);
    assert_parts(TOKENS "valid: 30%", "[1 2 3 4 >2 3 4 5 ][5 6 >6 7 ]", "[8 9 >9 300 ]");
    assert_refused(TOKENS "valid: 10%", "holds out none");
    assert_refused(TOKENS "valid: 90%", "too few tokens");
    Dataset *dataset = open_data(TOKENS "valid: 30%");
    assert_false(dataset_check_labels(dataset, 300, &error));
    assert_mentions("/a/2: token 1 has the id 300");
    dataset_free(dataset);
}

static void assert_bytes(const char *yaml, Split split, int64_t bytes)
{
    Dataset *dataset = open_data(yaml);
    LoaderPlan plan = evaluation_plan(dataset, split);
    int64_t targets = micro_batch_of(*end_readback(dataset, plan), dataset, plan).place.tokens;
    double found = dataset_info(dataset)->text.target_bytes[split] * (double)targets;
    assert_true(fabs(found - (double)bytes) < 1e-9);
    dataset_free(dataset);
}

static void the_bytes_of_a_split_do_not_depend_on_its_tokens(void **state)
{
    (void)state;
    write_string("a", "abab ab\n\nabab\nab abab\n");
    write_string("b", "ab \xC3\xA9\r\n\r\nabab");
    ask_for(&next_token_targets);
    for (int merges = 0; merges <= 3; merges += 3) {
        request.text.vocabulary = CAUSAL_BYTES + merges;
        assert_bytes(LINES "valid: b", SPLIT_TRAIN, 21);
        assert_bytes(LINES "valid: b", SPLIT_VALID, 11);
        assert_bytes(STREAM "test: b", SPLIT_TEST, 12);
        assert_bytes(STREAM "valid: 36%", SPLIT_TRAIN, 14);
        assert_bytes(STREAM "valid: 36%", SPLIT_VALID, 8);
    }
    Dataset *dataset = open_data(LINES);
    write_file("t.json", tokenizer_json(dataset_info(dataset)->text.tokenizer), TEXT(""));
    dataset_free(dataset);
    /* "ab", a byte, and <|endoftext|> */
    write_file("a", VALUES(uint16_t, 256, 70, 259, 256), TEXT(""));
    assert_bytes(TOKENS "tokenizer: t.json", SPLIT_TRAIN, 5);
    assert_bytes(TOKENS, SPLIT_TRAIN, 0);
    ask_for(&masked_token_targets);
    assert_bytes("{format: text, train: b, cache: cache, sequence_length: 4}", SPLIT_TRAIN, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FRESH_TEST(documents_are_held_out_whole_with_their_equals),
        FRESH_TEST(each_side_gets_a_document_whatever_the_percentage),
        FRESH_TEST(a_stream_gives_its_end),
        FRESH_TEST(a_single_line_is_cut_between_words_or_characters),
        FRESH_TEST(token_files_give_their_end),
        FRESH_TEST(the_bytes_of_a_split_do_not_depend_on_its_tokens),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
