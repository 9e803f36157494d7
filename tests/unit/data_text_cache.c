#include "tests/unit/data_text_fixture.h"

#include "data/text/tokenize.h"

#include <glob.h>
#include <pthread.h>
#include <stdatomic.h>

#define LINES TEXT_FILE "sequence_length: 8\n"

static atomic_int works;

static void count_work(const char *message)
{
    (void)message;
    works++;
}

static void begin(const char *text)
{
    write_string("a", text);
    ask_for(&next_token_targets);
    request.report_work = count_work;
    works = 0;
}

/* Training a tokenizer and tokenizing are one work each. */
static uint64_t open_with_works(const char *yaml, int expected)
{
    works = 0;
    uint64_t fingerprint = fingerprint_of(yaml);
    assert_int_equal(works, expected);
    return fingerprint;
}

static const char *only_match(const char *pattern)
{
    glob_t found;
    assert_int_equal(glob(path_of(pattern), 0, NULL, &found), 0);
    assert_int_equal(found.gl_pathc, 1);
    const char *path = arena_format(&arena, "%s", found.gl_pathv[0]);
    globfree(&found);
    return path;
}

static void work_is_done_again_only_when_the_ids_may_differ(void **state)
{
    (void)state;
    begin("one\ntwo\n");
    uint64_t first = open_with_works(LINES, 2);
    assert_int_equal(open_with_works(LINES, 0), first);
    write_string("moved", "one\ntwo\n");
    open_with_works("{format: text, train: moved, cache: cache, sequence_length: 8}", 0);
    open_with_works(TEXT_FILE "sequence_length: 2", 1);
    open_with_works(LINES "split: stream", 1);
    open_with_works(TEXT_FILE "sequence_length: 2\nsplit: stream", 0);
    write_string("a", "one\ntoo\n");
    assert_int_not_equal(open_with_works(LINES, 2), first);
    ask_for(&masked_token_targets);
    open_with_works(LINES, 2);
}

static void damaged_files_are_made_again(void **state)
{
    (void)state;
    begin(random_lines(50, 20));
    uint64_t sound = open_with_works(LINES, 2);
    const char *const patterns[] = {"cache/*.tokens", "cache/*.json", "cache/*.tokens.sum"};
    for (int i = 0; i < COUNT_OF(patterns); i++) {
        const char *path = only_match(patterns[i]);
        FILE *file = fopen(path, "r+b");
        assert_non_null(file);
        assert_true(fputs("\xFF\xFF\xFF\xFF", file) >= 0 && fclose(file) == 0);
        assert_int_equal(open_with_works(LINES, 1), sound);
        assert_int_equal(truncate(path, 4), 0);
        assert_int_equal(open_with_works(LINES, 1), sound);
        assert_int_equal(unlink(path), 0);
        assert_int_equal(open_with_works(LINES, 1), sound);
    }
}

static void the_folder_is_the_users_unless_stated(void **state)
{
    (void)state;
    begin("one\n");
    setenv("XDG_CACHE_HOME", path_of("xdg"), 1);
    open_with_works("{format: text, train: a, sequence_length: 8}", 2);
    only_match("xdg/lockstep/*.tokens");
    assert_refused("{format: text, train: a, sequence_length: 8, cache: a/b}", "data.cache");
}

static void *open_beside_others(void *settings)
{
    Dataset *dataset;
    return dataset_open(&dataset, settings, request, &(Error){0}) ? dataset : NULL;
}

static void jobs_side_by_side_do_the_work_once(void **state)
{
    (void)state;
    begin(random_lines(5000, 20));
    DataSettings *settings;
    assert_succeeds(read_settings(&settings, LINES));
    pthread_t jobs[4];
    for (int i = 0; i < COUNT_OF(jobs); i++)
        assert_int_equal(pthread_create(&jobs[i], NULL, open_beside_others, settings), 0);
    for (int i = 0; i < COUNT_OF(jobs); i++) {
        void *dataset;
        pthread_join(jobs[i], &dataset);
        assert_non_null(dataset);
        dataset_free(dataset);
    }
    assert_int_equal(works, 2);
}

static bool tokenize_into(const char *path, Tokenizing tokenizing, int threads)
{
    FILE *file = fopen(path, "wb");
    FILE *const spares[SPARE_FILES] = {tmpfile(), tmpfile(), tmpfile()};
    tokenizing.threads = threads;
    bool written = tokenize_write(file, spares, &tokenizing, &error);
    assert_int_equal(fclose(file), 0);
    for (int i = 0; i < SPARE_FILES; i++)
        assert_int_equal(fclose(spares[i]), 0);
    return written;
}

static void threads_change_no_byte_and_no_error(void **state)
{
    (void)state;
    begin("one\n");
    Dataset *dataset = open_data(LINES);
    const char *text = random_lines(40000, 40);
    write_string("b", text);
    TextFiles files = {.paths = (const char *[]){path_of("b"), path_of("a")}, .count = 2};
    Tokenizing tokenizing = {
        .files = &files, .tokenizer = dataset_info(dataset)->text.tokenizer, .prefix = NO_TOKEN};
    for (; tokenizing.piece <= 16; tokenizing.piece += 16) {
        files.is_plain_stream = tokenizing.piece == 0;
        assert_succeeds(tokenize_into(path_of("one"), tokenizing, 1));
        assert_succeeds(tokenize_into(path_of("five"), tokenizing, 5));
        assert_int_equal(file_fingerprint(path_of("one")), file_fingerprint(path_of("five")));
    }
    write_file("b", (Bytes){text, strlen(text)}, TEXT("\xFF\n\xFF\n"));
    assert_false(tokenize_into(path_of("five"), tokenizing, 5));
    assert_mentions("/b:40001: ");
    dataset_free(dataset);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FRESH_TEST(work_is_done_again_only_when_the_ids_may_differ),
        FRESH_TEST(damaged_files_are_made_again),
        FRESH_TEST(the_folder_is_the_users_unless_stated),
        FRESH_TEST(jobs_side_by_side_do_the_work_once),
        FRESH_TEST(threads_change_no_byte_and_no_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
