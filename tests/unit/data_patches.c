/* The expected means and deviations of top, left, height and width are those of 100,000 draws of
 * torchvision's get_params. */
#include "tests/unit/data_pictures.h"

#include "data/augment/resized_crop.h"

#include <math.h>

enum { DRAWS = 10000, HEIGHT = 16, WIDTH = 24 };

typedef struct Moments {
    double mean[4];
    double deviation[4];
} Moments;

static void assert_distribution(double boxes[][4], int count, Moments expected)
{
    for (int side = 0; side < 4; side++) {
        double mean = 0;
        double square = 0;
        for (int i = 0; i < count; i++) {
            mean += boxes[i][side] / count;
            square += boxes[i][side] * boxes[i][side] / count;
        }
        double margin = 4 * expected.deviation[side] / sqrt(count);
        assert_true(fabs(mean - expected.mean[side]) < margin);
        assert_true(fabs(sqrt(square - mean * mean) - expected.deviation[side]) < margin);
    }
}

static ResizeGeometry crop_of(const DataSettings *settings, ImageSize picture, int place)
{
    RandomCrop crop = {resized_crop_leading(settings->augment), {.place = place}};
    return resized_crop_geometry(crop, picture, SHAPE(TYPE_U8, 8, 8, 1), INTERPOLATION_BILINEAR);
}

static void crops_are_drawn_as_torchvision_draws_them(void **state)
{
    (void)state;
    DataSettings *settings;
    assert_succeeds(read_settings(&settings, FOLDER "augment: [random_resized_crop]"));
    static double boxes[DRAWS][4];
    for (int i = 0; i < DRAWS; i++) {
        ResizeGeometry box = crop_of(settings, (ImageSize){375, 500}, i);
        assert_true(box.top + box.height <= 375 && box.left + box.width <= 500);
        memcpy(boxes[i], (double[]){box.top, box.left, box.height, box.width}, sizeof *boxes);
    }
    assert_distribution(boxes, DRAWS,
                        (Moments){{52.30, 108.70, 270.28, 282.03}, {50.77, 80.31, 70.39, 86.46}});
    ResizeGeometry central = crop_of(settings, (ImageSize){10, 1000}, 0);
    assert_true(central.top == 0 && central.left == 493 && central.height == 10 &&
                central.width == 13);
}

static void arrays_and_files_get_the_same_crops(void **state)
{
    (void)state;
    uint8_t pixels[HEIGHT * WIDTH];
    for (int i = 0; i < HEIGHT * WIDTH; i++)
        pixels[i] = i * 37 % 251;
    write_png("train/a/1.jpg", HEIGHT, WIDTH, PNG_FORMAT_GRAY, pixels);
    write_npy("x", "|u1", "1, 16, 24", (Bytes){pixels, sizeof pixels});
    write_npy("y", "|u1", "1,", zeros(1));
#define CROPS "augment: [random_resized_crop, random_flip]"
    Dataset *arrays = open_data(NPY_PAIR CROPS);
    Dataset *files = open_data(FOLDER "size: [16, 24]\n" CROPS);
    LoaderPlan plan = training_plan(1, 1, 20);
    uint8_t **batches = collect_with_any_workers(arrays, plan);
    assert_yields(files, plan, batches);
    assert_memory_not_equal(part_of(batches[0], layout_of(arrays, plan), "inputs"), pixels,
                            sizeof pixels);
    dataset_free(arrays);
    dataset_free(files);
    assert_refused(NPY_PAIR "augment: [random_resized_crop: {scale: [1, 0.5]}]",
                   "[lowest, highest]");
    assert_refused(NPY_PAIR "augment: [random_erasing: {ratio: 2}]", "[lowest, highest]");
    write_npy("x", "<f4", "1, 2, 2", zeros(16));
    assert_refused(NPY_PAIR CROPS, "the samples are 2x2x1 f32");
}

/* Returns whether the black image has a rectangle, all of which must be the mean. */
static bool find_erased(double box[4], const uint8_t pixels[][2])
{
    int first = -1;
    int last = 0;
    int count = 0;
    for (int i = 0; i < HEIGHT * WIDTH; i++) {
        if (pixels[i][0] == 0)
            continue;
        assert_memory_equal(pixels[i], ((uint8_t[]){51, 191}), 2);
        first = count++ ? first : i;
        last = i;
    }
    int top = first / WIDTH;
    int height = last / WIDTH - top + 1;
    int width = last % WIDTH - first % WIDTH + 1;
    assert_true(count == 0 || count == height * width);
    memcpy(box, (double[]){top, first % WIDTH, height, width}, 4 * sizeof *box);
    return count > 0;
}

static void erasing_fills_torchvisions_rectangles_with_the_mean(void **state)
{
    (void)state;
    write_npy("x", "|u1", "1, 16, 24, 2", zeros((size_t)HEIGHT * WIDTH * 2));
    write_npy("y", "|u1", "1,", zeros(1));
    Dataset *dataset = open_data(
        NPY_PAIR "augment: [random_erasing: 0.75]\nnormalize: {mean: [0.2, 0.75], std: 3}");
    LoaderPlan plan = training_plan(1, 1, DRAWS);
    uint8_t **batches = end_readback(dataset, plan);
    static double boxes[DRAWS][4];
    int count = 0;
    for (int i = 0; i < DRAWS; i++)
        count += find_erased(boxes[count], part_of(batches[i], layout_of(dataset, plan), "inputs"));
    assert_true(fabs(count - 0.75 * DRAWS) < 4 * sqrt(DRAWS * 0.75 * 0.25));
    assert_distribution(boxes, count,
                        (Moments){{4.088, 7.761, 7.805, 8.492}, {3.238, 5.271, 3.263, 3.928}});
    dataset_free(dataset);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FRESH_TEST(crops_are_drawn_as_torchvision_draws_them),
        FRESH_TEST(arrays_and_files_get_the_same_crops),
        FRESH_TEST(erasing_fills_torchvisions_rectangles_with_the_mean),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
