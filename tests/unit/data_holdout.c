/* What reaches which split. An image's grey is the number of its patient. So a patient's images
 * are copies, which would stay together even if the folders did not, but for `copies: anywhere`. */
#include "tests/unit/data_pictures.h"

enum { GREYS = 256, SEEDS = 8 };

static void write_patient(const char *path, int patient, int images)
{
    for (int i = 0; i < images; i++)
        write_flat(arena_format(&arena, "train/%s/%d-%d.png", path, patient, i), patient);
}

typedef struct Outcome {
    int images[2][GREYS]; /* of each patient in training and in validation */
    int held[GREYS];      /* of each class */
    int total;            /* held */
    int leaks;            /* patients on both sides */
    const char *note;
} Outcome;

static Outcome split_with(const char *valid, int seed)
{
    Dataset *dataset = open_data(arena_format(
        &arena, FOLDER "size: 1\nvalid: %s\nsplit_seed: %d\ncopies: anywhere", valid, seed));
    const DatasetInfo *info = dataset_info(dataset);
    assert_true(info->notes.count > 0);
    Outcome outcome = {.total = (int)info->samples[SPLIT_VALID],
                       .note = arena_format(&arena, "%s", info->notes.items[0].text)};
    for (Split split = SPLIT_TRAIN; split <= SPLIT_VALID; split++) {
        for (int64_t i = 0; i < info->samples[split]; i++) {
            uint16_t pixel;
            int32_t label;
            load_sample(&pixel, &label, dataset, split, i);
            outcome.images[split][pixel / WIDEN]++;
            outcome.held[label] += split == SPLIT_VALID;
        }
    }
    for (int i = 0; i < GREYS; i++)
        outcome.leaks += outcome.images[SPLIT_TRAIN][i] && outcome.images[SPLIT_VALID][i];
    for (int i = 0; i < info->classes; i++)
        assert_true(info->class_samples[i] > 0);
    dataset_free(dataset);
    return outcome;
}

/* Under any seed, no patient is on both sides and the first two classes are validated. */
static void assert_whole(const char *valid, int least, int most, const char *phrase)
{
    for (int seed = 0; seed < SEEDS; seed++) {
        Outcome outcome = split_with(valid, seed);
        assert_int_equal(outcome.leaks, 0);
        assert_in_range(outcome.total, least, most);
        assert_true(outcome.held[0] > 0 && outcome.held[1] > 0);
        if (!strstr(outcome.note, phrase))
            fail_msg("\"%s\" lacks \"%s\"", outcome.note, phrase);
    }
}

static void folders_of_unequal_size_go_whole_and_meet_the_percentage(void **state)
{
    (void)state;
    for (int i = 0; i < 40; i++)
        write_patient(arena_format(&arena, "%c/p%d", i < 30 ? 'a' : 'b', i), i, 1 + i % 4);
    write_patient("a/giant", 99, 50);
    assert_whole("20%", 28, 32, "of 41 subfolders, held out whole");
    Outcome first = split_with("20%", 0);
    assert_memory_not_equal(first.images, split_with("20%", 1).images, sizeof first.images);
}

static void a_patient_in_two_classes_stays_on_one_side(void **state)
{
    (void)state;
    for (int i = 0; i < 20; i++) {
        write_patient(arena_format(&arena, "ill/p%d", i), i, 2);
        write_patient(arena_format(&arena, "well/p%d/left", i + 10), i + 10, 1);
        write_patient(arena_format(&arena, "well/p%d/right", i + 10), i + 10, 1);
    }
    assert_whole("30%", 22, 26, "of 30 subfolders");
}

static void too_few_outer_folders_give_way_to_inner_ones(void **state)
{
    (void)state;
    for (int i = 0; i < 40; i++)
        write_patient(arena_format(&arena, "%d/site%d/p%d", i % 2, i / 20, i), i, 2);
    assert_whole("10%", 8, 8, "2 levels below");
}

static void a_folder_around_a_whole_class_is_no_patient(void **state)
{
    (void)state;
    for (int i = 0; i < 20; i++)
        write_patient(arena_format(&arena, "%s/p%d", i % 2 ? "a/images" : "b", i), i, 2);
    write_patient("rare/only", 99, 3);
    assert_whole("20%", 8, 10, "2 of the 3 classes");
}

static void loose_images_go_one_by_one_beside_folders(void **state)
{
    (void)state;
    for (int i = 0; i < 10; i++)
        write_patient(arena_format(&arena, "a/p%d", i), i, 3);
    for (int i = 10; i < 40; i++)
        write_patient(i < 20 ? "a" : "b", i, 1);
    assert_whole("20%", 12, 12, "loose images");
}

static void numbered_folders_are_apart_if_one_number_is_too_much(void **state)
{
    (void)state;
    for (int i = 0; i < 30; i++)
        write_patient(arena_format(&arena, "%d/video%d", i / 3, i % 3), i, 2);
    Outcome outcome = split_with("10%", 0);
    assert_int_equal(outcome.leaks, 0);
    assert_int_equal(outcome.total, 6);
}

static void validation_takes_a_second_class_if_it_can(void **state)
{
    (void)state;
    for (int i = 0; i < 10; i++)
        write_patient(arena_format(&arena, "%d/p%d", i % 2, i), i, 2);
    assert_whole("10%", 4, 4, "2 of 10 subfolders, held out whole (20% of the images)");
}

static void too_few_folders_are_split_image_by_image(void **state)
{
    (void)state;
    for (int i = 0; i < 4; i++)
        write_patient(arena_format(&arena, "%d/year%d", i % 2, i), i, 10);
    Outcome outcome = split_with("10%", 0);
    assert_true(outcome.held[0] == 2 && outcome.held[1] == 2);
    assert_non_null(strstr(outcome.note, "too few subfolders"));
}

static void link_to(const char *name, const char *target)
{
    assert_int_equal(symlink(path_of(target), new_path(name)), 0);
}

static void assert_apart(const char *valid)
{
    Outcome outcome = split_with(valid, 0);
    assert_int_equal(outcome.leaks, 0);
    assert_int_equal(outcome.total, 2);
    assert_true(outcome.held[0] == 1 && outcome.held[1] == 1);
    assert_true(outcome.images[SPLIT_TRAIN][1] == 2 && outcome.images[SPLIT_TRAIN][2] == 2);
}

static void validation_images_within_the_training_folder_are_not_trained_on(void **state)
{
    (void)state;
    write_patient("a", 1, 2);
    write_patient("z", 2, 2);
    write_patient("more/val/a", 3, 1);
    write_patient("more/val/z", 4, 1);
    assert_apart("train/more/val");
    assert_apart("train/a/../more//val/");
    link_to("alias", "train/more/val");
    assert_apart("alias");
    link_to("farm/a/1.png", "train/more/val/a/3-0.png");
    link_to("farm/z", "train/more/val/z");
    assert_apart("farm");
    link_to("train/a/extra", "train/more/val/a");
    assert_int_equal(link(path_of("train/more/val/z/4-0.png"), path_of("train/z/hard.png")), 0);
    assert_apart("train/more/val");

    Dataset *dataset = open_data(FOLDER "test: alias\nvalid: 50%\ncopies: anywhere");
    assert_int_equal(dataset_info(dataset)->classes, 2);
    assert_int_equal(dataset_info(dataset)->samples[SPLIT_TRAIN], 2);
    dataset_free(dataset);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FRESH_TEST(folders_of_unequal_size_go_whole_and_meet_the_percentage),
        FRESH_TEST(a_patient_in_two_classes_stays_on_one_side),
        FRESH_TEST(too_few_outer_folders_give_way_to_inner_ones),
        FRESH_TEST(a_folder_around_a_whole_class_is_no_patient),
        FRESH_TEST(loose_images_go_one_by_one_beside_folders),
        FRESH_TEST(numbered_folders_are_apart_if_one_number_is_too_much),
        FRESH_TEST(validation_takes_a_second_class_if_it_can),
        FRESH_TEST(too_few_folders_are_split_image_by_image),
        FRESH_TEST(validation_images_within_the_training_folder_are_not_trained_on),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
