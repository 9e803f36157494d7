#include "tests/unit/data_pictures.h"

#include <math.h>

/* `names` ends with NULL. */
static bool try_inputs(Dataset **dataset, const char *yaml, Shape sample, const char *const *names)
{
    DataSettings *settings;
    assert_succeeds(read_settings(&settings, yaml));
    const char **paths = NULL;
    int count = 0;
    for (; *names; names++)
        ARENA_APPEND(&arena, paths, count, path_of(*names));
    return dataset_open_unlabelled(dataset, settings, sample, paths, count, &error);
}

#define NAMES(...) ((const char *[]){__VA_ARGS__, NULL})

static void images_folders_and_arrays_are_fitted_and_named(void **state)
{
    (void)state;
    write_flat("one", 1);
    write_flat("photos/b/deep.png", 3);
    write_flat("photos/a.jpg", 2);
    write_npy("x.npy", "|u1", "2, 1, 2", VALUES(uint8_t, 4, 4, 5, 5));
    Dataset *dataset;
    assert_succeeds(try_inputs(&dataset, IDX_PAIR "augment: [random_crop]",
                               SHAPE(TYPE_U16, 1, 2, 1), NAMES("one", "photos/", "x.npy")));
    const char *names[] = {"one", "photos/a.jpg", "photos/b/deep.png", "x.npy[0]", "x.npy[1]"};
    assert_int_equal(dataset_info(dataset)->samples[SPLIT_TEST], COUNT_OF(names));
    LoaderPlan plan = evaluation_plan(dataset, SPLIT_TEST);
    BatchLayout layout = layout_of(dataset, plan);
    uint8_t *batch = collect_with_any_workers(dataset, plan)[0];
    for (int i = 0; i < 2 * COUNT_OF(names); i++) {
        assert_string_equal(dataset_sample_name(&arena, dataset, SPLIT_TEST, i / 2),
                            path_of(names[i / 2]));
        assert_int_equal(((int32_t *)part_of(batch, layout, "labels"))[i / 2], NO_TARGET);
        assert_int_equal(((uint16_t *)part_of(batch, layout, "inputs"))[i], (1 + i / 2) * WIDEN);
    }
    dataset_free(dataset);
}

static void assert_fails(Shape sample, const char *name, const char *phrase)
{
    Dataset *dataset;
    if (try_inputs(&dataset, FOLDER "on_error: replace", sample, NAMES(name))) {
        Loader *loader;
        assert_succeeds(loader_new(&loader, dataset, evaluation_plan(dataset, SPLIT_TEST), &error));
        assert_false(loader_next(&(const void *){0}, loader, &error));
        loader_free(loader);
        dataset_free(dataset);
    }
    assert_int_equal(error.kind, ERROR_INPUT);
    assert_mentions(path_of(name));
    assert_mentions(phrase);
}

static void a_bad_input_is_always_an_error(void **state)
{
    (void)state;
    Shape grey = SHAPE(TYPE_U8, 2, 2, 1);
    assert_fails(grey, "gone.png", "No such file");
    write_flat("photos/1.png", 0);
    assert_fails(SHAPE(TYPE_F32, 4), "photos", "not grey or RGB pixels");
    cut_in_half(path_of("photos/1.png"));
    assert_fails(grey, "photos", "1.png: ");
    write_text("photos/2.gif", "II*");
    assert_fails(grey, "photos", "such as 2.gif");
    new_path("empty/");
    assert_fails(grey, "empty", "no images");
    write_npy("x.npy", "<f4", "2, 1", VALUES(float, 0, NAN));
    assert_fails(grey, "x.npy", "but the model takes 2x2x1 u8");
    assert_fails(SHAPE(TYPE_F32, 1), "x.npy", "sample 1 holds a value that is not finite");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FRESH_TEST(images_folders_and_arrays_are_fitted_and_named),
        FRESH_TEST(a_bad_input_is_always_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
