/* No micro-batch is made of a file that has changed since the data set was opened. */
#include "tests/unit/data_pictures.h"

#include "data/read_guard.h"

#include <fcntl.h>
#include <signal.h>

/* cmocka puts its own handler in place of the guard's for each test. */
static struct sigaction guard_action;

static bool do_nothing(void *subject, Error *err)
{
    (void)subject;
    (void)err;
    return true;
}

typedef void Change(const char *path);

static void rewrite(const char *path)
{
    int descriptor = open(path, O_WRONLY);
    assert_int_equal(pwrite(descriptor, "\1", 1, lseek(descriptor, 0, SEEK_END) - 2), 1);
    close(descriptor);
}

static void empty(const char *path)
{
    assert_int_equal(truncate(path, 0), 0);
}

static void erase(const char *path)
{
    assert_int_equal(unlink(path), 0);
}

static void replace(const char *path)
{
    MappedFile file;
    assert_succeeds(file_map(&file, path, &error));
    assert_succeeds(file_replace(path, (Bytes){file.bytes, file.size}, &error));
    file_unmap(&file);
}

/* So that a change shows even within one tick of the file system's clock. */
static void backdate(const char *path)
{
    assert_int_equal(utimensat(AT_FDCWD, path, (struct timespec[]){{1000, 0}, {1000, 0}}, 0), 0);
}

/* The plan has the second micro-batch of a step, which checks only the files that it reads. */
static bool try_loading(const Dataset *dataset, int workers)
{
    sigaction(SIGBUS, &guard_action, NULL);
    LoaderPlan plan = training_plan(dataset_info(dataset)->samples[SPLIT_TRAIN] / 2, 2, 8);
    plan.micro_batches = (Range){1, 1};
    plan.workers = workers;
    Loader *loader;
    assert_succeeds(loader_new(&loader, dataset, plan, &error));
    bool loaded = true;
    for (int i = 0; loaded && i < plan.steps.count; i++)
        loaded = loader_next(&(const void *){0}, loader, &error);
    loader_free(loader);
    return loaded;
}

static void assert_any_change_stops(void (*write_data)(void), const char *yaml, const char *name)
{
    Change *changes[] = {rewrite, empty, erase, replace};
    const char *path = path_of(name);
    for (int i = 0; i < 2 * COUNT_OF(changes); i++) {
        write_data();
        backdate(path);
        Dataset *dataset = open_data(yaml);
        assert_int_equal(chmod(path, 0640), 0);
        assert_succeeds(try_loading(dataset, i % 2));
        changes[i / 2](path);
        assert_false(try_loading(dataset, i % 2));
        assert_int_equal(error.kind, ERROR_INPUT);
        assert_mentions(arena_format(&arena, "%s: the data changed", path));

        int64_t count, changed = 0;
        const DataFile *files = dataset_files(&count, &arena, dataset);
        dataset_free(dataset);
        for (int64_t j = 0; j < count; j++)
            changed += !data_file_check(&files[j], &error);
        assert_int_equal(changed, 1);
    }
}

static void write_arrays(void)
{
    write_npy("x", "|u1", "4, 4096", zeros(4UL * 4096));
    write_npy("y", "|u1", "4,", TEXT("\0\1\0\1"));
}

static void a_changed_array_stops_loading(void **state)
{
    (void)state;
    assert_any_change_stops(write_arrays, NPY_PAIR, "x");
}

static void write_cifar(void)
{
    write_file("a", zeros(2UL * 3073), TEXT(""));
    write_file("b", zeros(2UL * 3073), TEXT(""));
}

static void a_changed_cifar_file_stops_loading(void **state)
{
    (void)state;
    assert_any_change_stops(write_cifar, "{format: cifar, train: [a, b]}", "b");
}

/* One micro-batch reads more files than the guard keeps unchecked. */
static void write_tokens(void)
{
    for (int i = 0; i < 100; i++)
        write_file(arena_format(&arena, "tokens/%02d", i), VALUES(uint16_t, 1, 2, 3, 4), TEXT(""));
}

static void a_changed_token_file_stops_loading(void **state)
{
    (void)state;
    request.targets = &next_token_targets;
    assert_any_change_stops(write_tokens,
                            "{format: tokens, train: tokens, sequence_length: 4, shuffle: false}",
                            "tokens/52");
}

static void write_images(void)
{
    for (int i = 0; i < 4; i++)
        write_flat(arena_format(&arena, "train/%d/%d.png", i / 2, i), i);
}

static void a_changed_image_stops_loading_and_is_not_replaced(void **state)
{
    (void)state;
    assert_any_change_stops(write_images, FOLDER "size: 1", "train/1/3.png");
    assert_any_change_stops(write_images, FOLDER "size: 1\non_error: replace", "train/1/3.png");
}

static void a_cache_may_be_removed_but_not_cut(void **state)
{
    (void)state;
    write_images();
    for (int cuts = 0; cuts < 2; cuts++) {
        Dataset *dataset = open_data(FOLDER "size: 1\ncache: cache");
        const char *path = dataset->files.items[0]->path;
        if (cuts)
            empty(path);
        else
            erase(path);
        assert_int_equal(try_loading(dataset, 1), !cuts);
        dataset_free(dataset);
    }
    assert_mentions(".images: the data changed");
}

int main(void)
{
    read_guard_run(&(DataFiles){0}, do_nothing, NULL, &error);
    sigaction(SIGBUS, NULL, &guard_action);
    const struct CMUnitTest tests[] = {
        FRESH_TEST(a_changed_array_stops_loading),
        FRESH_TEST(a_changed_cifar_file_stops_loading),
        FRESH_TEST(a_changed_token_file_stops_loading),
        FRESH_TEST(a_changed_image_stops_loading_and_is_not_replaced),
        FRESH_TEST(a_cache_may_be_removed_but_not_cut),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
