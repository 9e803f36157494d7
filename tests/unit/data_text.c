/* From files of text to samples. */
#include "tests/unit/data_text_fixture.h"

#define LINES TEXT_FILE "sequence_length: 4\n"
#define STREAM LINES "split: stream\n"

static void long_lines_are_cut_into_pieces(void **state)
{
    (void)state;
    write_string("a", "abcd\n x\nefghijklm\n");
    ask_for(&next_token_targets);
    assert_spells(LINES, "[abcd>bcd$][ x>x$][efgh>fghi][ijkl>jklm][m>$]");
    ask_for(&masked_token_targets);
    assert_spells(LINES, "[^ab$][^cd$][^ x$][^ef$][^gh$][^ij$][^kl$][^m$]");
}

static void a_stream_joins_lines_and_ends_files_and_records(void **state)
{
    (void)state;
    write_string("a/Z", "ab\nc");
    write_string("a/empty", "\xEF\xBB\xBF");
    write_string("a/later/b", "de\n");
    write_string("a/.hidden", "no");
    write_string("records", "{\"t\": \"a\\nb\"}\n{\"t\": \" \"}\n{\"t\": \"cd\", \"n\": 1}\n");
    ask_for(&next_token_targets);
    assert_spells(STREAM, "[ab\nc>b\nc\n][\n$de>$de\n][\n>$]");
    assert_spells("{format: text, train: records, field: t, cache: cache, split: stream, "
                  "sequence_length: 3}",
                  "[a\nb>\nb$][$cd>cd$]");
    ask_for(&masked_token_targets);
    assert_spells(TEXT_FILE "split: stream\nsequence_length: 6", "[^ab\nc$][^\n$de$][^\n$$]");
}

static void how_a_file_was_saved_changes_no_token(void **state)
{
    (void)state;
    const char *const variants[] = {
        "\xEF\xBB\xBFone \xC3\xA9\n two\n",
        "one \xC3\xA9\r\n two\r\n",
        "one \xC3\xA9\n two",
        "one \xC3\xA9\n\xEF\xBB\xBF two\r",
    };
    ask_for(&next_token_targets);
    for (int streams = 0; streams < 2; streams++) {
        const char *yaml = streams ? STREAM : LINES;
        write_string("a", "one \xC3\xA9\n two\n");
        uint64_t clean = fingerprint_of(yaml);
        for (int i = 0; i < COUNT_OF(variants); i++) {
            write_string("a", variants[i]);
            assert_int_equal(fingerprint_of(yaml), clean);
            write_gzipped("a", variants[i]);
            assert_int_equal(fingerprint_of(yaml), clean);
        }
        write_string("a", "one \xC3\xA9\ntwo\n");
        assert_int_not_equal(fingerprint_of(yaml), clean);
    }
    uint64_t plain = fingerprint_of(LINES);
    write_string("a", "\n \t\none \xC3\xA9\n\xC2\xA0\xE3\x80\x80\r\ntwo\n\n");
    assert_int_equal(fingerprint_of(LINES), plain);
    write_string("a", "\xEF\xBB\xBF{\"t\": \"one \\u00e9\"}\r\n\r\n{\"t\": \"two\"}");
    assert_int_equal(fingerprint_of(LINES "field: t"), plain);
}

static void bad_text_is_refused_with_its_place_and_cause(void **state)
{
    (void)state;
    const struct {
        Bytes contents;
        const char *more, *phrase;
    } cases[] = {
        {TEXT("ok\n\ncaf\xE9 au lait\n"), "", "/a:3: byte 4 of the line (0xE9) is not UTF-8"},
        {TEXT("\xED\xA0\x80\n"), "", "/a:1: byte 1"},
        {TEXT("a\xC0\xAF\n"), "", "/a:1: byte 2"},
        {TEXT("a\n\xE2\x82"), "", "/a:2: byte 1"},
        {TEXT("\xFF\xFEo\0k\0"), "", "UTF-16"},
        {TEXT("o\0k\0"), "", "/a:1: it has a NUL byte"},
        {TEXT("one\rtwo\r"), "", "carriage return alone"},
        {TEXT("\x28\xB5\x2F\xFD"), "", "Zstandard"},
        {TEXT("one"), "valid: blank", "/blank has no text"},
        {TEXT("one"), "valid: blank\nsplit: stream", "/blank has no text"},
        {TEXT("{\"t\": \"a\"}\n{\"t\": \"b"), "field: t", "/a:2: "},
        {TEXT("[{\"t\": \"a\"}]"), "field: t", "a JSON array"},
        {TEXT("[\n {\"t\": \"a\"}\n]"), "field: t", "a JSON array"},
        {TEXT("{\"t\": 1}"), "field: t", "is not a string"},
        {TEXT("{\"n\": 1, \"body\": \"a\"}"), "field: t", "\"n\" or \"body\""},
        {TEXT("one"), "valid: 10%", "holds out none"},
        {TEXT("one"), "valid: {images: a, labels: a}", "no file of labels"},
        {TEXT("one"), "valid: absent", "data.valid: cannot read"},
        {TEXT("one"), "augment: [random_flip]", "applies only when"},
        {TEXT("one"), "normalize: {mean: 1}", "applies only when"},
    };
    ask_for(&next_token_targets);
    write_string("blank", " \n\n");
    for (int i = 0; i < COUNT_OF(cases); i++) {
        write_file("a", cases[i].contents, TEXT(""));
        assert_refused(arena_format(&arena, LINES "%s", cases[i].more), cases[i].phrase);
    }
    write_string("b.jsonl", "{\"t\": \"a\"}\n");
    assert_refused(LINES "test: b.jsonl", "data.field");
    write_gzipped("a", random_lines(100, 50));
    assert_int_equal(truncate(path_of("a"), 500), 0);
    assert_refused(LINES, "the gzip file is cut off");
}

static void a_masked_model_needs_its_special_tokens_and_room_for_them(void **state)
{
    (void)state;
    write_string("a", "one\n");
    ask_for(&next_token_targets);
    Dataset *dataset = open_data(LINES);
    write_file("gpt.json", tokenizer_json(dataset_info(dataset)->text.tokenizer), TEXT(""));
    assert_succeeds(dataset_check_labels(dataset, CAUSAL_BYTES, &error));
    assert_false(dataset_check_labels(dataset, CAUSAL_BYTES - 1, &error));
    assert_mentions("the tokenizer has 257 tokens");
    dataset_free(dataset);
    ask_for(&masked_token_targets);
    assert_refused(LINES "tokenizer: gpt.json", "has no <mask> token");
    assert_refused(TEXT_FILE "sequence_length: 2", "at least 3");
}

static void ids_past_16_bits_are_kept(void **state)
{
    (void)state;
    write_string("a", "ab\nc\n");
    ask_for(&next_token_targets);
    Dataset *dataset = open_data(LINES);
    Bytes text = tokenizer_json(dataset_info(dataset)->text.tokenizer);
    json_t *root = json_loadb(text.data, text.size, 0, NULL);
    dataset_free(dataset);
    json_t *vocabulary = json_object_get(json_object_get(root, "model"), "vocab");
    assert_int_equal(json_object_set_new(vocabulary, "b", json_integer(65536)), 0);
    assert_int_equal(json_dump_file(root, path_of("wide.json"), 0), 0);
    json_decref(root);
    assert_spells(LINES "tokenizer: wide.json", "[ab>b$][c>$]");
}

static void a_percentage_holds_out_samples_that_training_lacks(void **state)
{
    (void)state;
    write_string("a", "a\nb\nc\nd\ne\nf\ng\nh\ni\nj\n");
    ask_for(&next_token_targets);
    Dataset *dataset = open_data(LINES "valid: 30%");
    assert_int_equal(dataset_info(dataset)->samples[SPLIT_TRAIN], 7);
    assert_int_equal(dataset_info(dataset)->samples[SPLIT_VALID], 3);
    const char *train = spell_split(dataset, SPLIT_TRAIN);
    const char *valid = spell_split(dataset, SPLIT_VALID);
    for (int letter = 'a'; letter <= 'j'; letter++)
        assert_true(!strchr(train, letter) != !strchr(valid, letter));
    Dataset *other = open_data(LINES "valid: 30%\nsplit_seed: 1");
    assert_string_not_equal(spell_split(other, SPLIT_VALID), valid);
    assert_int_not_equal(dataset_info(other)->fingerprint, dataset_info(dataset)->fingerprint);
    dataset_free(other);
    dataset_free(dataset);
}

#define TOKENS "format: tokens\ntrain: a\nsequence_length: 2\n"

static Bytes llmc_header(int32_t magic, int32_t version, int32_t count)
{
    int32_t header[256] = {magic, version, count};
    return (Bytes){arena_copy(&arena, header, sizeof header), sizeof header};
}

static void token_files_of_any_kind_are_one_stream(void **state)
{
    (void)state;
    write_file("a/1", VALUES(uint16_t, 5, 65535, 7), TEXT(""));
    write_string("a/2", "");
    write_file("a/3", llmc_header(20240520, 1, 2), VALUES(uint16_t, 8, 9));
    write_file("a/4", llmc_header(20240801, 7, 1), VALUES(uint32_t, 10));
    write_file("b", VALUES(uint16_t, 5, 65535, 7, 8, 9, 10), TEXT(""));
    ask_for(&next_token_targets);
    assert_spells(TOKENS, "[5 65535 >65535 7 ][7 8 >8 9 ][9 >10 ]");
    assert_int_equal(fingerprint_of(TOKENS),
                     fingerprint_of("{format: tokens, train: b, sequence_length: 2}"));
    write_file("a/4", llmc_header(20240801, 7, 2), VALUES(uint32_t, 10, 128000));
    Dataset *dataset = open_data(TOKENS);
    assert_int_equal(dataset_info(dataset)->text.vocabulary, 128001);
    assert_succeeds(dataset_check_labels(dataset, 128001, &error));
    assert_false(dataset_check_labels(dataset, 128000, &error));
    assert_mentions("/a/4: token 1 has the id 128000");
    assert_mentions("model.vocab_size to at least 128001");
    dataset_free(dataset);
}

static void other_files_are_not_taken_for_tokens(void **state)
{
    (void)state;
    uint32_t wide[1024];
    for (int i = 0; i < COUNT_OF(wide); i++)
        wide[i] = i * 100;
    const struct {
        Bytes head, tail;
        const char *phrase;
    } cases[] = {
        {TEXT("\1\0\2"), TEXT(""), "no whole number of 16-bit ids"},
        {TEXT("First Citizen:\nBefore we"), TEXT(""), "data.format: text"},
        {TEXT("\x93NUMPY\1\0"), TEXT(""), ".npy"},
        {{wide, sizeof wide}, TEXT(""), "data.token_type: uint32"},
        {VALUES(uint16_t, 1), TEXT(""), "too few tokens"},
        {VALUES(int32_t, 20240520, 1), TEXT(""), "cut off"},
        {llmc_header(20240520, 2, 2), VALUES(uint16_t, 8, 9), "version 2"},
        {llmc_header(20240520, 1, 3), VALUES(uint16_t, 8, 9), "counts 3 tokens"},
    };
    ask_for(&next_token_targets);
    for (int i = 0; i < COUNT_OF(cases); i++) {
        write_file("a", cases[i].head, cases[i].tail);
        assert_refused(TOKENS, cases[i].phrase);
    }
    assert_refused(TOKENS "tokenizer: train", "these files hold tokens");
    ask_for(&masked_token_targets);
    assert_refused("{format: tokens, train: a, sequence_length: 3}", "name the tokenizer");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FRESH_TEST(long_lines_are_cut_into_pieces),
        FRESH_TEST(a_stream_joins_lines_and_ends_files_and_records),
        FRESH_TEST(how_a_file_was_saved_changes_no_token),
        FRESH_TEST(bad_text_is_refused_with_its_place_and_cause),
        FRESH_TEST(a_masked_model_needs_its_special_tokens_and_room_for_them),
        FRESH_TEST(ids_past_16_bits_are_kept),
        FRESH_TEST(a_percentage_holds_out_samples_that_training_lacks),
        FRESH_TEST(token_files_of_any_kind_are_one_stream),
        FRESH_TEST(other_files_are_not_taken_for_tokens),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
