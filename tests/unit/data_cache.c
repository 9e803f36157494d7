#include "tests/unit/data_pictures.h"

#include <fcntl.h>
#include <glob.h>
#include <sys/wait.h>

#define PLAIN FOLDER "size: [8, 6]\ncrop_fraction: 0.8\nvalid: 25%\n"
#define CROPPED PLAIN "augment: [random_resized_crop: {scale: [0.25, 1]}, random_flip]\n"
#define CACHED "cache: cache/here\n"

enum { IMAGES = 16, HEIGHT = 60, WIDTH = 90, MICRO = 3, MICRO_BATCHES = 2, STEPS = 5 };

/* They are named .jpg to be read as 8 bits. */
static void write_set(void)
{
    for (int i = 0; i < IMAGES; i++)
        write_ramp(arena_format(&arena, "train/%d/%d.jpg", i % 2, i), HEIGHT + i, WIDTH - i, i, 1);
}

static const char *cache_path(void)
{
    glob_t found;
    assert_int_equal(glob(path_of("cache/here/*.images"), 0, NULL, &found), 0);
    assert_int_equal(found.gl_pathc, 1);
    const char *path = arena_format(&arena, "%s", found.gl_pathv[0]);
    globfree(&found);
    return path;
}

static struct stat cache_status(void)
{
    struct stat status;
    assert_int_equal(stat(cache_path(), &status), 0);
    return status;
}

/* Some steps of training and then the validation set, end to end. */
static Bytes run(const char *yaml)
{
    Dataset *dataset = open_data(yaml);
    LoaderPlan plans[] = {training_plan(MICRO, MICRO_BATCHES, STEPS),
                          evaluation_plan(dataset, SPLIT_VALID)};
    uint8_t *bytes = NULL;
    size_t size = 0;
    for (int i = 0; i < COUNT_OF(plans); i++) {
        uint8_t **batches = collect_with_any_workers(dataset, plans[i]);
        for (int64_t j = 0; j < plans[i].steps.count * plans[i].micro_batches.count; j++)
            for (int64_t k = 0; k < layout_of(dataset, plans[i]).bytes; k++)
                ARENA_APPEND(&arena, bytes, size, batches[j][k]);
    }
    dataset_free(dataset);
    return (Bytes){bytes, size};
}

static int largest_difference(Bytes a, Bytes b)
{
    assert_int_equal(a.size, b.size);
    int largest = 0;
    for (size_t i = 0; i < a.size; i++)
        largest = (int)larger(largest, abs(((uint8_t *)a.data)[i] - ((uint8_t *)b.data)[i]));
    return largest;
}

static void without_random_crops_a_cache_changes_no_byte(void **state)
{
    (void)state;
    write_set();
    Bytes direct = run(PLAIN);
    assert_int_equal(largest_difference(run(PLAIN CACHED), direct), 0);
    ino_t built = cache_status().st_ino;
    assert_int_equal(largest_difference(run(PLAIN CACHED), direct), 0);
    assert_int_equal(cache_status().st_ino, built);
    assert_int_equal(fingerprint_of(PLAIN CACHED), fingerprint_of(PLAIN));
}

/* Scaling a ramp twice differs from scaling it once by rounding, and a little at its edges. */
static void crops_of_shrunken_images_are_the_same_cold_and_warm(void **state)
{
    (void)state;
    write_set();
    Bytes cold = run(CROPPED CACHED);
    assert_int_equal(largest_difference(run(CROPPED CACHED), cold), 0);
    assert_true(cache_status().st_size < IMAGES * HEIGHT * WIDTH / 8);
    assert_in_range(largest_difference(run(CROPPED), cold), 1, 3);
    assert_int_not_equal(fingerprint_of(CROPPED CACHED), fingerprint_of(CROPPED));
}

static void a_stale_or_short_cache_is_rebuilt(void **state)
{
    (void)state;
    write_set();
    Bytes before = run(PLAIN CACHED);
    cut_in_half(cache_path());
    write_text(arena_format(&arena, "%s.partial", cache_path() + strlen(folder)), "left over");
    assert_int_equal(largest_difference(run(PLAIN CACHED), before), 0);

    ino_t built = cache_status().st_ino;
    assert_int_equal(utimensat(AT_FDCWD, path_of("train/0/0.jpg"), (struct timespec[2]){0}, 0), 0);
    assert_int_equal(largest_difference(run(PLAIN CACHED), before), 0);
    assert_int_not_equal(cache_status().st_ino, built);

    write_flat("train/0/0.jpg", 255);
    assert_int_equal(largest_difference(run(PLAIN CACHED), run(PLAIN)), 0);
    assert_true(largest_difference(run(PLAIN CACHED), before) > 100);
    assert_refused(PLAIN "cache: train/0/0.jpg", "data.cache: ");
}

static void jobs_that_start_together_share_one_cache(void **state)
{
    (void)state;
    enum { JOBS = 4 };
    write_set();
    for (int i = 0; i < JOBS; i++)
        if (fork() == 0)
            _exit(!try_open(&(Dataset *){0}, PLAIN CACHED));
    for (int i = 0; i < JOBS; i++) {
        int status;
        assert_true(wait(&status) > 0);
        assert_int_equal(status, 0);
    }
    ino_t built = cache_status().st_ino;
    assert_int_equal(largest_difference(run(PLAIN CACHED), run(PLAIN)), 0);
    assert_int_equal(cache_status().st_ino, built);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FRESH_TEST(without_random_crops_a_cache_changes_no_byte),
        FRESH_TEST(crops_of_shrunken_images_are_the_same_cold_and_warm),
        FRESH_TEST(a_stale_or_short_cache_is_rebuilt),
        FRESH_TEST(jobs_that_start_together_share_one_cache),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
