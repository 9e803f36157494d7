#include "tests/unit/data_fixture.h"

#include <math.h>

#define SECOND_PAIR "{images: u, labels: v}\n"

enum { SAMPLES = 100 };

/* Sample i is the number i: 60 of class 0, 30 of class 1, 1 of class 7 and 9 without a target. */
static void write_uneven_classes(void)
{
    uint8_t inputs[SAMPLES];
    int32_t labels[SAMPLES];
    for (int i = 0; i < SAMPLES; i++) {
        inputs[i] = i;
        labels[i] = i == 9 ? 7 : i % 10 == 9 ? NO_TARGET : i % 10 / 6;
    }
    write_npy("x", "|u1", "100, 1", (Bytes){inputs, sizeof inputs});
    write_npy("y", "<i4", "100,", (Bytes){labels, sizeof labels});
}

static void a_percentage_holds_out_that_part_of_each_class(void **state)
{
    (void)state;
    write_uneven_classes();
    Dataset *dataset = open_data(NPY_PAIR "valid: 90%");
    assert_int_equal(dataset_info(dataset)->classes, 8);
    int times_seen[SAMPLES] = {0};
    int held[8] = {0};
    for (Split split = 0; split < SPLIT_COUNT; split++) {
        for (int64_t i = 0; i < dataset_info(dataset)->samples[split]; i++) {
            uint8_t sample;
            int32_t label;
            load_sample(&sample, &label, dataset, split, i);
            times_seen[sample]++;
            if (split == SPLIT_VALID) {
                assert_int_equal(label, sample % 10 / 6);
                held[label]++;
            }
        }
    }
    for (int i = 0; i < SAMPLES; i++)
        assert_int_equal(times_seen[i], 1);
    assert_memory_equal(held, ((int[8]){54, 27}), sizeof held);
    assert_memory_equal(dataset_info(dataset)->class_samples, ((int64_t[8]){6, 3, [7] = 1}),
                        8 * sizeof(int64_t));
    dataset_free(dataset);
}

static void classes_smaller_than_their_share_still_add_up(void **state)
{
    (void)state;
    Dataset *dataset = open_data("{format: synthetic, samples: 4000, classes: 1000, valid: 10%}");
    assert_int_equal(dataset_info(dataset)->samples[SPLIT_TRAIN], 3600);
    assert_int_equal(dataset_info(dataset)->samples[SPLIT_VALID], 400);
    dataset_free(dataset);
}

static void the_fingerprint_follows_the_content(void **state)
{
    (void)state;
    write_uneven_classes();
    uint64_t prints[7] = {fingerprint_of(NPY_PAIR), fingerprint_of(NPY_PAIR "valid: 20%"),
                          fingerprint_of(NPY_PAIR "valid: 20%\nsplit_seed: 1")};
    assert_int_equal(fingerprint_of(NPY_PAIR "valid: 20%\nworkers: 3"), prints[1]);
    write_npy("x", "|u1", "2, 2, 1", TEXT("abcd"));
    write_npy("y", "|u1", "2,", TEXT("\0\1"));
    prints[3] = fingerprint_of(NPY_PAIR);
    write_npy("x", "|u1", "2, 1, 2", TEXT("abcd"));
    prints[4] = fingerprint_of(NPY_PAIR);
    write_npy("x", "|u1", "2, 1, 2", TEXT("Abcd"));
    prints[5] = fingerprint_of(NPY_PAIR);
    write_npy("y", "|u1", "2,", TEXT("\1\0"));
    prints[6] = fingerprint_of(NPY_PAIR);
    for (int i = 0; i < COUNT_OF(prints); i++)
        for (int j = 0; j < i; j++)
            assert_int_not_equal(prints[i], prints[j]);
}

static void assert_model_sees(const char *yaml, int channel, float stored, float expected)
{
    Dataset *dataset = open_data(yaml);
    SampleFormat format = dataset_info(dataset)->format;
    assert_true(fabsf(stored * format.scale[channel] + format.shift[channel] - expected) < 1e-6);
    dataset_free(dataset);
}

static void pixels_are_scaled_and_then_normalised(void **state)
{
    (void)state;
    write_npy("y", "|u1", "1,", zeros(1));
    write_npy("x", "|u1", "1, 1, 1, 2", zeros(2));
    assert_model_sees(NPY_PAIR, 1, 255, 1);
    assert_model_sees(NPY_PAIR "normalize: {mean: [0.5, 0.75], std: 0.25}", 0, 255, 2);
    assert_model_sees(NPY_PAIR "normalize: {mean: [0.5, 0.75], std: 0.25}", 1, 0, -3);
    write_npy("x", "<u2", "1, 1, 1, 2", zeros(4));
    assert_model_sees(NPY_PAIR "normalize: {std: [1, 0.5]}", 1, 65535, 2);
    write_npy("x", "<f4", "1, 2", zeros(8));
    assert_model_sees(NPY_PAIR "normalize: {mean: 250}", 1, 255, 5);
}

static void settings_that_do_not_fit_are_refused(void **state)
{
    (void)state;
    write_uneven_classes();
    assert_refused(NPY_PAIR "normalize: {mean: [1, 2, 3]}", "3 numbers for the 1 feature of");
    assert_refused(NPY_PAIR "normalize: {std: 0}", "data.normalize.std: ");
    assert_refused(NPY_PAIR "normalize: {std: 1e-60}", "past the range of float32");
    assert_refused(NPY_PAIR "augment: [random_flip]", "only images can be augmented");
    assert_refused(NPY_PAIR "valid: 0.1", "a percentage of the training set, such as 10%");
    assert_refused(NPY_PAIR "valid: 100%", "below 100%");
    assert_refused(NPY_PAIR "valid: 0%", "above 0%");
    assert_refused(NPY_PAIR "valid: 0.1%", "holds out none");
    assert_refused(NPY_PAIR "test: 10%", "{images: FILE, labels: FILE}");
    assert_refused(NPY_PAIR "test: {images: x}", "labels");
    assert_refused("format: npy", "train");
    assert_refused("{format: npy, train: x}", "data.train: expected two files");
    assert_refused("{format: cifar, train: []}", "a list of paths");
    assert_refused(NPY_PAIR "test: {images: x, labels: y, targets: y}", "give one of the two");
    assert_refused("format: synthetic\nvalid: " SECOND_PAIR, "synthetic data has no files");
}

static void splits_must_agree_and_fit_the_model(void **state)
{
    (void)state;
    write_uneven_classes();
    write_npy("v", "|u1", "2,", VALUES(uint8_t, 0, 9));
    write_npy("u", "|u1", "2, 2", zeros(4));
    assert_refused(NPY_PAIR "valid: " SECOND_PAIR, "its samples are 2 u8, but");
    write_npy("u", "<f4", "2, 1", zeros(8));
    assert_refused(NPY_PAIR "test: " SECOND_PAIR, "its samples are 1 f32, but");

    write_npy("u", "|u1", "2, 1", zeros(2));
    Dataset *dataset = open_data(NPY_PAIR "test: " SECOND_PAIR);
    assert_int_equal(dataset_info(dataset)->classes, 10);
    assert_succeeds(dataset_check_labels(dataset, 10, &error));
    assert_false(dataset_check_labels(dataset, 9, &error));
    assert_mentions(
        arena_format(&arena, "data.test.labels: %s: sample 1 has the label 9", path_of("v")));
    dataset_free(dataset);
}

static const char *resolve(const char *yaml)
{
    DataSettings *settings;
    assert_succeeds(read_settings(&settings, yaml));
    return document_write(&arena, settings_write(settings, &data_section, &arena));
}

static void resolved_settings_read_back(void **state)
{
    (void)state;
    const char *files = resolve(NPY_PAIR "valid: " SECOND_PAIR "augment: [random_flip]");
    assert_non_null(strstr(files, path_of("v")));
    assert_string_equal(resolve(files), files);
    const char *part = resolve("{format: synthetic, valid: 12.3%, augment: [random_crop]}");
    assert_non_null(strstr(part, "12.3%"));
    assert_string_equal(resolve(part), part);
    const char *paths = resolve("{format: cifar, train: [a, b], valid: 5th}");
    assert_non_null(strstr(paths, path_of("b")));
    assert_non_null(strstr(paths, path_of("5th")));
    assert_string_equal(resolve(paths), paths);
}

static void a_synthetic_image_is_nearest_to_one_of_its_class(void **state)
{
    (void)state;
    enum { CLASSES = 10, COUNT = 50, BYTES = 15 * 13 * 3 };
    Dataset *dataset = open_data("{format: synthetic, size: [15, 13]}");
    assert_true(shape_equal(dataset_info(dataset)->format.shape, SHAPE(TYPE_U8, 15, 13, 3)));
    uint8_t images[COUNT][BYTES];
    int32_t labels[COUNT];
    for (int i = 0; i < COUNT; i++)
        load_sample(images[i], &labels[i], dataset, SPLIT_TRAIN, i);
    for (int i = CLASSES; i < COUNT; i++) {
        double distances[CLASSES] = {0};
        int nearest = 0;
        for (int j = 0; j < CLASSES; j++) {
            for (int byte = 0; byte < BYTES; byte++)
                distances[j] += pow(images[i][byte] - images[j][byte], 2);
            nearest = distances[j] < distances[nearest] ? j : nearest;
        }
        assert_int_equal(labels[nearest], labels[i]);
        assert_true(distances[nearest] > 0);
    }
    dataset_free(dataset);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_percentage_holds_out_that_part_of_each_class),
        cmocka_unit_test(classes_smaller_than_their_share_still_add_up),
        cmocka_unit_test(the_fingerprint_follows_the_content),
        cmocka_unit_test(pixels_are_scaled_and_then_normalised),
        cmocka_unit_test(settings_that_do_not_fit_are_refused),
        cmocka_unit_test(splits_must_agree_and_fit_the_model),
        cmocka_unit_test(resolved_settings_read_back),
        cmocka_unit_test(a_synthetic_image_is_nearest_to_one_of_its_class),
    };
    return cmocka_run_group_tests(tests, make_folder, remove_folder);
}
