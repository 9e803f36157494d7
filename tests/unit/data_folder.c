#include "tests/unit/data_pictures.h"

#include "data/sources/resize.h"

#include <stdatomic.h>

static void link_to(const char *name, const char *target)
{
    assert_int_equal(symlink(target, new_path(name)), 0);
}

/* `expected` has the grey and the label of each sample. */
static void assert_split(const Dataset *dataset, Split split, Bytes expected)
{
    const int(*pairs)[2] = expected.data;
    assert_int_equal(dataset_info(dataset)->samples[split], expected.size / sizeof *pairs);
    for (int64_t i = 0; i < (int64_t)(expected.size / sizeof *pairs); i++) {
        uint16_t pixel;
        int32_t label;
        load_sample(&pixel, &label, dataset, split, i);
        assert_int_equal(pixel, pairs[i][0] * WIDEN);
        assert_int_equal(label, pairs[i][1]);
    }
}

static void classes_and_images_are_sorted_bytewise_without_strays(void **state)
{
    (void)state;
    write_flat("train/a b/x.Png", 6);
    write_flat("train/a/deep/er/1.png", 4);
    write_flat("train/a/9.JPEG", 3);
    write_flat("train/a/10.PNG", 2);
    write_flat("train/Z/z.jpg", 1);
    write_flat("elsewhere/1.png", 7);
    link_to("train/a/link.png", "../../elsewhere/1.png");
    link_to("train/\u00e9", "../elsewhere");
    link_to("train/a/deep/up", "..");
    link_to("train/a/root", "..");
    link_to("train/a/self", "self");
    const char *strays[] = {"LICENSE.txt", ".git/1.png",  "__MACOSX/a/1.png",
                            "a/._9.JPEG",  "a/Thumbs.db", "a/.old/1.png",
                            "a/png"};
    for (int i = 0; i < COUNT_OF(strays); i++)
        write_text(arena_format(&arena, "train/%s", strays[i]), "stray");
    write_flat("val/a b/1.png", 8);
    new_path("val/a/");

    Dataset *dataset = open_data(FOLDER "size: 1\nvalid: val");
    const DatasetInfo *info = dataset_info(dataset);
    const char *names[] = {"Z", "a", "a b", "\u00e9"};
    assert_int_equal(info->classes, COUNT_OF(names));
    for (int i = 0; i < COUNT_OF(names); i++) {
        assert_string_equal(info->class_names[i], names[i]);
        assert_int_equal(info->class_samples[i], i == 1 ? 4 : 1);
    }
    assert_split(dataset, SPLIT_TRAIN, VALUES(int, 1, 0, 2, 1, 3, 1, 4, 1, 7, 1, 6, 2, 7, 3));
    assert_split(dataset, SPLIT_VALID, VALUES(int, 8, 2));
    assert_false(dataset_check_labels(dataset, 3, &error));
    assert_mentions("4 classes, but the model has 3 outputs");
    dataset_free(dataset);
}

static void a_wrong_layout_is_explained(void **state)
{
    (void)state;
    assert_refused(FOLDER, "No such file");
    write_flat("train/1.png", 0);
    assert_refused(FOLDER, "no class folders");
    write_flat("train/cats/1.png", 0);
    assert_refused(FOLDER, "1.png is in no class folder");
    unlink(path_of("train/1.png"));
    write_flat("Val/cat/1.png", 0);
    assert_refused("{format: image_folder, train: .}", "train/ and Val/, which look like splits");
    assert_refused(FOLDER "valid: Val", "no class \"cat\"");
    assert_mentions("nearest class is cats");
    assert_refused(FOLDER "valid: {images: x, labels: y}", "the path of one folder");
    assert_refused("{format: image_folder, train: train, channels: 2}", "give 1 or 3");
    assert_refused(FOLDER "augment: [random_flip, random_resized_crop]", "must come first");
    link_to("train/cats/more", "unmounted");
    assert_refused(FOLDER, "cannot follow");
    unlink(path_of("train/cats/more"));
    write_flat("train/\xe9/1.png", 0);
    assert_refused(FOLDER, "not UTF-8");
    new_path("train/dogs/");
    assert_refused(FOLDER, "dogs holds no images");
    write_text("train/dogs/a.Gif", "GIF8");
    write_text("train/dogs/b.heic", "ftyp");
    assert_refused(FOLDER, "2 in other formats, such as dogs/a.Gif");
}

static void only_a_set_with_png_files_takes_sixteen_bits(void **state)
{
    (void)state;
    write_flat("train/a/1.jpg", 9);
    assert_samples("{format: image_folder, train: train, size: 1}", SHAPE(TYPE_U8, 1, 1, 3),
                   VALUES(uint8_t, 9, 9, 9));
    write_png("train/a/2.png", 1, 1, PNG_FORMAT_LINEAR_Y, &(uint16_t){40001});
    assert_samples(FOLDER "size: 1", SHAPE(TYPE_U16, 1, 1, 1), VALUES(uint16_t, 9 * WIDEN, 40001));
}

static void images_are_cropped_padded_or_stretched(void **state)
{
    (void)state;
    write_ramp("train/a/1.jpg", 2, 4, 1, 10);
    assert_samples(FOLDER "size: 2", SHAPE(TYPE_U8, 2, 2, 1), VALUES(uint8_t, 2, 3, 12, 13));
    assert_samples(FOLDER "size: 4\nresize: pad", SHAPE(TYPE_U8, 4, 4, 1),
                   VALUES(uint8_t, 0, 0, 0, 0, 1, 2, 3, 4, 11, 12, 13, 14, 0, 0, 0, 0));
    assert_samples(FOLDER "size: [1, 4]\nresize: stretch", SHAPE(TYPE_U8, 1, 4, 1),
                   VALUES(uint8_t, 6, 7, 8, 9));
}

/* Resize(256) makes these 341 and 343 wide, and CenterCrop(224) rounds 58.5 and 59.5 to even. */
static void a_crop_fraction_rounds_as_torchvision_does(void **state)
{
    (void)state;
    ResizePolicy fit = {SHAPE(TYPE_U8, 224, 224, 3), RESIZE_CROP, 0.875,
                        .interpolation = INTERPOLATION_BILINEAR};
    ResizeGeometry wide = resize_geometry(&fit, (ImageSize){375, 500}, NULL);
    assert_true(wide.left == 58.0 * 500 / 341 && wide.width == 224.0 * 500 / 341);
    assert_true(wide.top == 16.0 * 375 / 256 && wide.height == 224.0 * 375 / 256);
    assert_true(resize_geometry(&fit, (ImageSize){503, 375}, NULL).top == 60.0 * 503 / 343);
}

static void the_fingerprint_follows_names_and_contents_and_not_the_place(void **state)
{
    (void)state;
    write_flat("train/a/1.png", 1);
    write_flat("copy/a/1.png", 1);
    uint64_t original = fingerprint_of(FOLDER);
    assert_int_equal(fingerprint_of("{format: image_folder, train: copy, channels: 1}"), original);
    write_flat("train/a/1.png", 2);
    uint64_t repainted = fingerprint_of(FOLDER);
    assert_int_not_equal(repainted, original);
    assert_int_equal(rename(path_of("train/a"), path_of("train/b")), 0);
    assert_int_not_equal(fingerprint_of(FOLDER), repainted);
}

static atomic_int reports;

static void count_report(const char *message)
{
    reports += strstr(message, "/train/") ? 1 : 1000;
}

/* Samples 1, 3 and 5 of 8 are damaged, and sample i has the grey i and the label i / 4. */
static void write_damaged_set(void)
{
    for (int i = 0; i < 8; i++)
        if (i != 5)
            write_flat(arena_format(&arena, "train/%d/%d.png", i / 4, i), i);
    cut_in_half(path_of("train/0/1.png"));
    write_text("train/0/3.png", "");
    link_to("train/1/5.png", "gone");
}

static void a_damaged_image_stops_the_run_by_name(void **state)
{
    (void)state;
    write_damaged_set();
    Dataset *dataset = open_data(FOLDER "size: 1");
    Loader *loader;
    assert_succeeds(loader_new(&loader, dataset, evaluation_plan(dataset, SPLIT_TRAIN), &error));
    assert_false(loader_next(&(const void *){0}, loader, &error));
    assert_int_equal(error.kind, ERROR_INPUT);
    assert_mentions(path_of("train/0/1.png"));
    assert_mentions("data.on_error: replace");
    loader_free(loader);
    dataset_free(dataset);
    assert_refused(FOLDER "size: 1\ncache: cache", path_of("train/0/1.png"));
}

static void assert_replaced(const char *yaml)
{
    enum { STEPS = 20 };
    reports = 0;
    Dataset *dataset = open_data(yaml);
    LoaderPlan plan = training_plan(8, 1, STEPS);
    BatchLayout layout = layout_of(dataset, plan);
    uint8_t **batches = collect_with_any_workers(dataset, plan);
    int seen[8] = {0};
    for (int step = 0; step < STEPS; step++) {
        assert_int_equal(((MicroBatchHeader *)part_of(batches[step], layout, "place"))->damaged, 3);
        for (int i = 0; i < 8; i++) {
            int grey = ((uint16_t *)part_of(batches[step], layout, "inputs"))[i] / WIDEN;
            assert_int_equal(((int32_t *)part_of(batches[step], layout, "labels"))[i], grey / 4);
            seen[grey]++;
        }
    }
    for (int i = 0; i < 8; i++)
        assert_true(i % 2 && i < 7 ? seen[i] == 0 : seen[i] > STEPS);

    plan = evaluation_plan(dataset, SPLIT_TRAIN);
    uint8_t *scored = end_readback(dataset, plan)[0];
    Bytes labels = VALUES(int32_t, 0, NO_TARGET, 0, NO_TARGET, 1, NO_TARGET, 1, 1, NO_TARGET);
    assert_memory_equal(part_of(scored, layout, "labels"), labels.data, labels.size);
    assert_int_equal(((MicroBatchHeader *)part_of(scored, layout, "place"))->damaged, 3);
    assert_int_equal(reports, 3);
    dataset_free(dataset);
}

static void damaged_images_are_replaced_counted_and_named_once(void **state)
{
    (void)state;
    write_damaged_set();
    request.report_damage = count_report;
    assert_replaced(FOLDER "size: 1\non_error: replace");
    assert_replaced(FOLDER "size: 1\non_error: replace\ncache: cache");
    write_text("val/0/1.gif", "GIF89a");
    assert_refused(FOLDER "on_error: replace\nvalid: val", "none of the split's 1 images");
    assert_mentions("1.gif");
}

/* What the working process shares is kept, and then played to one that waits. */
static Bytes shared[8];
static int shared_count;

static bool share(Bytes *bytes, void *context, Error *err)
{
    (void)err;
    if (((HostShared *)context)->works)
        shared[shared_count] = (Bytes){arena_copy(&arena, bytes->data, bytes->size), bytes->size};
    *bytes = shared[shared_count++];
    return true;
}

static void a_waiting_process_touches_no_image(void **state)
{
    (void)state;
    write_flat("train/a/1.png", 5);
    HostShared host_shared = {&host_shared, true, share};
    request.host_shared = &host_shared;
    uint64_t fingerprint = fingerprint_of(FOLDER "size: 1\ncache: cache");
    assert_int_equal(rename(path_of("train"), path_of("away")), 0);
    host_shared.works = false;
    shared_count = 0;
    Dataset *dataset = open_data(FOLDER "size: 1\ncache: cache");
    assert_int_equal(dataset_info(dataset)->fingerprint, fingerprint);
    assert_split(dataset, SPLIT_TRAIN, VALUES(int, 5, 0));
    dataset_free(dataset);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FRESH_TEST(classes_and_images_are_sorted_bytewise_without_strays),
        FRESH_TEST(a_wrong_layout_is_explained),
        FRESH_TEST(only_a_set_with_png_files_takes_sixteen_bits),
        FRESH_TEST(images_are_cropped_padded_or_stretched),
        FRESH_TEST(a_crop_fraction_rounds_as_torchvision_does),
        FRESH_TEST(the_fingerprint_follows_names_and_contents_and_not_the_place),
        FRESH_TEST(a_damaged_image_stops_the_run_by_name),
        FRESH_TEST(damaged_images_are_replaced_counted_and_named_once),
        FRESH_TEST(a_waiting_process_touches_no_image),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
