#include "tests/unit/data_fixture.h"

#define CIFAR "format: cifar\ntrain: "

enum { PLANE = 32 * 32, IMAGE = 3 * PLANE };

/* `labels` are those of every record. A byte of an image is its place, modulo 251. */
static void write_batch(const char *name, int records, Bytes labels)
{
    size_t record = labels.size + IMAGE;
    uint8_t *bytes = arena_allocate(&arena, records * record);
    for (size_t i = 0; i < records * record; i++)
        bytes[i] = i % record < labels.size ? ((const uint8_t *)labels.data)[i % record]
                                            : (i % record - labels.size) % 251;
    write_file(name, (Bytes){bytes, records * record}, TEXT(""));
}

static void assert_last(const Dataset *dataset, Split split, int64_t count, int32_t expected)
{
    assert_int_equal(dataset_info(dataset)->samples[split], count);
    uint8_t image[IMAGE];
    int32_t label;
    load_sample(image, &label, dataset, split, count - 1);
    assert_int_equal(label, expected);
    for (int i = 0; i < IMAGE; i++)
        assert_int_equal(image[i], (i % 3 * PLANE + i / 3) % 251);
}

static void a_split_is_a_folder_a_file_or_a_list(void **state)
{
    (void)state;
    for (int i = 1; i <= 5; i++)
        write_batch(arena_format(&arena, "ten/data_batch_%d.bin", i), 2, VALUES(uint8_t, i));
    write_batch("ten/test_batch.bin", 3, TEXT("\7"));
    write_file("ten/batches.meta.txt", TEXT("\ufeffa\nb\nc\nd\ne \r\nf\ng\nh\ni\nj\n\n"), TEXT(""));
    Dataset *dataset =
        open_data(CIFAR "ten\nvalid: ten\ntest: [ten/test_batch.bin, ten/data_batch_2.bin]");
    assert_last(dataset, SPLIT_TRAIN, 8, 5);
    assert_last(dataset, SPLIT_VALID, 3, 7);
    assert_last(dataset, SPLIT_TEST, 5, 2);
    assert_int_equal(dataset_info(dataset)->classes, 10);
    assert_string_equal(dataset_info(dataset)->class_names[0], "a");
    assert_string_equal(dataset_info(dataset)->class_names[4], "e");
    dataset_free(dataset);

    write_batch("hundred/train.bin", 2, VALUES(uint8_t, 19, 98));
    dataset = open_data(CIFAR "hundred");
    assert_last(dataset, SPLIT_TRAIN, 2, 98);
    assert_int_equal(dataset_info(dataset)->classes, 100);
    assert_null(dataset_info(dataset)->class_names);
    dataset_free(dataset);

    assert_refused(CIFAR "hundred\nvalid: ten", "CIFAR-10, but the files before it are CIFAR-100");
    assert_refused(CIFAR "hundred\nvalid: hundred", "neither test_batch.bin nor test.bin");
    write_file("hundred/fine_label_names.txt", TEXT("apple\n"), TEXT(""));
    assert_refused(CIFAR "hundred", "1 names for 100 classes");
    unlink(path_of("ten/data_batch_4.bin"));
    assert_refused(CIFAR "ten", "data_batch_4.bin: No such file");
}

static void labels_decide_where_the_size_fits_both(void **state)
{
    (void)state;
    write_batch("x", IMAGE + 1, TEXT("\1\2"));
    Dataset *dataset = open_data(CIFAR "x");
    assert_last(dataset, SPLIT_TRAIN, IMAGE + 1, 2);
    dataset_free(dataset);
    write_file("x", zeros((size_t)(IMAGE + 1) * (IMAGE + 2)), TEXT(""));
    assert_refused(CIFAR "x", "fit both");
}

static void other_files_are_refused_by_name(void **state)
{
    (void)state;
    write_file("python/batches.meta", TEXT("\x80\x02}q"), TEXT(""));
    assert_refused(CIFAR "python", "the Python version");
    assert_refused(CIFAR "python/batches.meta", "the Python version");
    write_file("x", TEXT("\x1f\x8b\x08"), zeros(IMAGE - 2));
    assert_refused(CIFAR "x", "it is an archive");
    write_file("x", zeros(257), TEXT("ustar"));
    assert_refused(CIFAR "x", "it is an archive");
    write_file("x", zeros(IMAGE), TEXT(""));
    assert_refused(CIFAR "x", "cut short or damaged");
    write_batch("x", 1, TEXT("\12"));
    assert_refused(CIFAR "x", "with a label below 10");
    assert_refused(CIFAR "{images: x, labels: y}", "the unpacked folder");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FRESH_TEST(a_split_is_a_folder_a_file_or_a_list),
        FRESH_TEST(labels_decide_where_the_size_fits_both),
        FRESH_TEST(other_files_are_refused_by_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
