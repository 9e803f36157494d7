#include "tests/unit/data_fixture.h"

#include "data/augment/augment.h"

#include <math.h>

enum { HEIGHT = 4, WIDTH = 5, MOST_BYTES = HEIGHT * WIDTH * 12, DRAWS = 5000 };

static Variants read_list(const char *list)
{
    DataSettings *settings;
    assert_succeeds(
        read_settings(&settings, arena_format(&arena, "{format: synthetic, augment: %s}", list)));
    return settings->augment;
}

/* A view of an endless plane of zeros with one picture on it, whose bytes count from 1. */
static void draw(uint8_t *image, Shape shape, int top, int left, bool mirrored)
{
    int64_t pixel_bytes = shape.dims[2] * type_bytes(shape.type);
    for (int64_t i = 0; i < shape_bytes(shape); i++) {
        int64_t column = i / pixel_bytes % WIDTH;
        int64_t y = top + i / pixel_bytes / WIDTH;
        int64_t x = left + (mirrored ? WIDTH - 1 - column : column);
        bool inside = y >= 0 && y < HEIGHT && x >= 0 && x < WIDTH;
        image[i] = inside ? 1 + (y * WIDTH + x) * pixel_bytes + i % pixel_bytes : 0;
    }
}

static void augment_picture(uint8_t *image, Shape shape, Variants list, int number)
{
    draw(image, shape, 0, 0, false);
    Rng rng = {.seed = 1, .step = number / 64, .place = number % 64};
    assert_succeeds(augment_image(image, &(SampleFormat){.shape = shape}, list, rng, NULL, &error));
}

static int count_outcome(Variants list, Shape shape, int top, int left, bool mirrored)
{
    uint8_t expected[MOST_BYTES];
    uint8_t image[MOST_BYTES];
    draw(expected, shape, top, left, mirrored);
    int count = 0;
    for (int i = 0; i < DRAWS; i++) {
        augment_picture(image, shape, list, i);
        count += memcmp(image, expected, shape_bytes(shape)) == 0;
    }
    return count;
}

static void assert_binomial(int count, double probability)
{
    double mean = DRAWS * probability;
    assert_true(fabs(count - mean) < 4 * sqrt(mean * (1 - probability)));
}

static void every_crop_and_flip_is_equally_likely(void **state)
{
    (void)state;
    Variants list = read_list("[random_crop: {padding: 1}, random_flip]");
    const Shape shapes[] = {SHAPE(TYPE_U8, HEIGHT, WIDTH, 1), SHAPE(TYPE_U8, HEIGHT, WIDTH, 3),
                            SHAPE(TYPE_U16, HEIGHT, WIDTH, 1), SHAPE(TYPE_F32, HEIGHT, WIDTH, 3)};
    for (int i = 0; i < COUNT_OF(shapes); i++) {
        int total = 0;
        for (int way = 0; way < 18; way++) {
            int count = count_outcome(list, shapes[i], way % 3 - 1, way / 3 % 3 - 1, way / 9);
            assert_binomial(count, 1.0 / 18);
            total += count;
        }
        assert_int_equal(total, DRAWS);
    }
}

static void a_crop_may_miss_the_picture(void **state)
{
    (void)state;
    Shape shape = SHAPE(TYPE_U8, HEIGHT, WIDTH, 3);
    int blank = count_outcome(read_list("[random_crop: 7]"), shape, HEIGHT, WIDTH, false);
    assert_binomial(blank, 1 - (2 * HEIGHT - 1) * (2 * WIDTH - 1) / (15.0 * 15));
}

static void entries_of_the_list_draw_apart(void **state)
{
    (void)state;
    Shape shape = SHAPE(TYPE_U8, HEIGHT, WIDTH, 1);
    assert_binomial(count_outcome(read_list("[random_flip, random_flip]"), shape, 0, 0, true), 0.5);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_crop_and_flip_is_equally_likely),
        cmocka_unit_test(a_crop_may_miss_the_picture),
        cmocka_unit_test(entries_of_the_list_draw_apart),
    };
    return cmocka_run_group_tests(tests, make_folder, remove_folder);
}
