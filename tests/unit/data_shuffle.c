#include "tests/unit/data_fixture.h"

#include "data/shuffle.h"

#include <math.h>

static Shuffle shuffle_of(int64_t count, uint32_t epoch)
{
    return (Shuffle){.seed = 1, .purpose = PURPOSE_SHUFFLE, .epoch = epoch, .count = count};
}

/* Pearson's chi-squared, within four standard deviations of its mean. */
static void assert_uniform(const int *counts, int cells, int draws)
{
    double expected = (double)draws / cells;
    double statistic = 0;
    for (int i = 0; i < cells; i++)
        statistic += pow(counts[i] - expected, 2) / expected;
    assert_true(fabs(statistic - (cells - 1)) < 4 * sqrt(2 * (cells - 1)));
}

static void assert_permutation(int64_t count)
{
    bool *seen = ARENA_NEW(&arena, bool, count);
    for (int64_t position = 0; position < count; position++) {
        int64_t index = shuffle_at(shuffle_of(count, 0), position);
        assert_in_range(index, 0, count - 1);
        assert_false(seen[index]);
        assert_int_equal(shuffle_position_of(shuffle_of(count, 0), index), position);
        seen[index] = true;
    }
}

static void every_size_is_permuted(void **state)
{
    (void)state;
    for (int64_t count = 1; count <= 260; count++)
        assert_permutation(count);
    assert_permutation(65537);
    assert_in_range(shuffle_at(shuffle_of(INT32_MAX, 0), INT32_MAX - 1), 0, INT32_MAX - 1);
    arena_free(&arena);
}

static void all_orders_of_a_tiny_set_are_equally_likely(void **state)
{
    (void)state;
    enum { COUNT = 5, ORDERS = 120, EPOCHS = 100 * ORDERS };
    int counts[ORDERS] = {0};
    for (int epoch = 0; epoch < EPOCHS; epoch++) {
        int64_t order[COUNT];
        int code = 0; /* digit i counts the smaller things before position i */
        for (int i = 0; i < COUNT; i++) {
            order[i] = shuffle_at(shuffle_of(COUNT, epoch), i);
            code *= i + 1;
            for (int j = 0; j < i; j++)
                code += order[j] < order[i];
        }
        counts[code]++;
    }
    assert_uniform(counts, ORDERS, EPOCHS);
}

/* Too few rounds show in the pairs of positions that share a half. */
static void neighbours_go_their_own_ways(void **state)
{
    (void)state;
    enum { COUNT = 64, PAIRS = COUNT * (COUNT - 1), EPOCHS = 50 * PAIRS };
    for (int distance = 1; distance <= 8; distance *= 8) {
        int counts[PAIRS] = {0};
        for (int epoch = 0; epoch < EPOCHS; epoch++) {
            int64_t first = shuffle_at(shuffle_of(COUNT, epoch), 0);
            int64_t second = shuffle_at(shuffle_of(COUNT, epoch), distance);
            counts[first * (COUNT - 1) + second - (second > first)]++;
        }
        assert_uniform(counts, PAIRS, EPOCHS);
    }
}

static void a_large_set_is_unrelated_to_another_epoch_or_seed(void **state)
{
    (void)state;
    enum { COUNT = 60000, BINS = 20 };
    Shuffle others[] = {shuffle_of(COUNT, 1), shuffle_of(COUNT, 0)};
    others[1].seed += 1ULL << 32;
    for (int i = 0; i < COUNT_OF(others); i++) {
        int counts[BINS * BINS] = {0};
        for (int position = 0; position < COUNT; position++)
            counts[shuffle_at(shuffle_of(COUNT, 0), position) * BINS / COUNT * BINS +
                   shuffle_at(others[i], position) * BINS / COUNT]++;
        assert_uniform(counts, BINS * BINS, COUNT);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_size_is_permuted),
        cmocka_unit_test(all_orders_of_a_tiny_set_are_equally_likely),
        cmocka_unit_test(neighbours_go_their_own_ways),
        cmocka_unit_test(a_large_set_is_unrelated_to_another_epoch_or_seed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
