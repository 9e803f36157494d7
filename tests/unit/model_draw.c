#include "base/random.h"
#include "model/io/snapshot.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum { SEED = 7 };

static float plainly_drawn(Initializer start, int64_t i)
{
    if (i >= start.zeros.first && i < start.zeros.first + start.zeros.count)
        return 0;
    RandomWords random = random_words(SEED, random_stream(PURPOSE_WEIGHTS, 0), 0, 0, i / 4);
    double unit = 2 * random_unit(random.word[i % 4]) - 1;
    if (start.is_normal) {
        double angle = 2 * M_PI * random_unit(random.word[(i & 2) + 1]);
        unit = sqrt(-2 * log(random_unit(random.word[i & 2]))) * (i % 2 ? sin(angle) : cos(angle));
    }
    return (float)(start.centre + start.spread * unit);
}

/* Enough for two threads, and with a last block that is not whole. */
static void check_start(Initializer start)
{
    int64_t count = 2000 * CHUNK + 3;
    Weight weight = {
        .kind = WEIGHT_PARAMETER, .shape = SHAPE(TYPE_F32, count), .initializer = start};
    Model model = {.weights = &weight, .weight_count = 1, .chunks = divide_up(count, CHUNK)};
    Snapshot snapshot;
    Error err;
    assert_true(snapshot_new(&snapshot, &model, 0, &err));
    snapshot_initialize(&snapshot, &model, (Range){0, 1}, SEED);
    int64_t unequal = 0;
    for (int64_t i = 0; i < model.chunks * CHUNK; i++)
        unequal += snapshot.weights[i] != (i < count ? plainly_drawn(start, i) : 0);
    snapshot_free(&snapshot);
    assert_int_equal(unequal, 0);
}

static void normal_weights_are_box_and_mullers_to_the_bit(void **state)
{
    (void)state;
    check_start((Initializer){.spread = 0.02, .is_normal = true, .zeros = {513, 510}});
}

static void uniform_weights_lie_about_their_centre(void **state)
{
    (void)state;
    check_start((Initializer){.centre = 1, .spread = 0.25});
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(normal_weights_are_box_and_mullers_to_the_bit),
        cmocka_unit_test(uniform_weights_lie_about_their_centre),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
