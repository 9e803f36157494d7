/* What `tune` concludes from given losses. */
#include "cli/measure/candidates.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define TRIED(batch, peak, result)                       \
    {                                                    \
        batch, peak, .loss = (result), .score = (result) \
    }

static const BatchRange usual = {8, 512, 32, 1e6, .noise_scale = 64};

static void the_best_rate_is_a_parabolas_least(void **state)
{
    (void)state;
    /* The loss is (log10 rate + 1.8)^2. */
    Candidate tried[] = {TRIED(32, 0.001, 1.44), TRIED(32, 0.01, 0.04), TRIED(32, 0.1, 0.64)};
    assert_float_equal(candidates_best_rate(tried, 3), pow(10, -1.8), 1e-6);
    tried[2].loss = NAN;
    assert_float_equal(candidates_best_rate(tried, 3), pow(10, -2.5), 1e-6);
    tried[0].loss = tried[1].loss = NAN;
    assert_float_equal(candidates_best_rate(tried, 3), 0.001, 1e-9);
}

static void batches_keep_whole_micro_batches(void **state)
{
    (void)state;
    BatchRange range = {8, 1000, 25, .noise_scale = NAN};
    const int64_t batches[] = {1000, 500, 250, 125, 50, 25, 12};
    for (int i = 0; i < COUNT_OF(batches); i++) {
        range.run_samples = 2000 * (double)batches[i];
        assert_int_equal(batch_range_start(&range, 1000), batches[i]);
    }
    range.run_samples = 1;
    assert_int_equal(batch_range_start(&range, 1000), 12);
}

static void the_noise_scale_says_which_batch_is_next(void **state)
{
    (void)state;
    const Candidate tried[] = {TRIED(64, 0.1, 1), TRIED(64, 0.06, 2)};
    BatchRange range = usual;
    Candidate next;
    assert_int_equal(candidates_next(&next, 1, tried, 2, &range), 1);
    assert_int_equal(next.global, 32);
    assert_float_equal(next.rate, 0.067, 1e-9);
    range.noise_scale = 1e6;
    range.is_adaptive = true;
    candidates_next(&next, 1, tried, 2, &range);
    assert_int_equal(next.global, 128);
    assert_float_equal(next.rate, 0.14, 1e-9);
    range.run_samples = 1e5; /* which would leave too few steps */
    candidates_next(&next, 1, tried, 2, &range);
    assert_int_equal(next.global, 32);
}

static void the_search_ends_at_the_bottom_of_a_bowl(void **state)
{
    (void)state;
    enum { MOST = 40 };
    Candidate tried[MOST] = {{.global = 256, .rate = 0.001}};
    int count = 1;
    for (int added = 1; added; count += added) {
        Candidate *last = &tried[count - 1];
        last->loss = 1 + pow(log2(last->rate / 0.02), 2) + pow(log2((double)last->global / 32), 2);
        assert_true(count < MOST);
        added = candidates_next(&tried[count], 1, tried, count, &usual);
    }
    Candidate best = tried[candidates_least_loss(tried, count)];
    assert_true(candidates_are_near(best, candidate_new(32, 0.02)));
}

static void nothing_worse_than_the_recipe_is_chosen(void **state)
{
    (void)state;
    Candidate tried[] = {TRIED(64, 0.1, 1), TRIED(512, 0.2, 1.001), TRIED(32, 0.1, 0.999),
                         TRIED(64, 1, NAN)};
    assert_int_equal(candidates_choose(tried, 4, false), 0);
    tried[2].score = 0.99;
    assert_int_equal(candidates_choose(tried, 4, false), 2);
    tried[0].score = tried[0].loss = NAN;
    assert_int_equal(candidates_choose(tried, 2, false), 1);
}

static void the_recipes_metric_decides_and_the_loss_breaks_ties(void **state)
{
    (void)state;
    Candidate tried[] = {{64, 0.1, .loss = 1, .score = 0.9}, {64, 0.2, .loss = 0.5, .score = 0.8}};
    assert_int_equal(candidates_choose(tried, 2, true), 0);
    tried[1].score = 0.9;
    assert_int_equal(candidates_choose(tried, 2, true), 1);
    tried[1].loss = 1;
    assert_int_equal(candidates_choose(tried, 2, true), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_best_rate_is_a_parabolas_least),
        cmocka_unit_test(batches_keep_whole_micro_batches),
        cmocka_unit_test(the_noise_scale_says_which_batch_is_next),
        cmocka_unit_test(the_search_ends_at_the_bottom_of_a_bowl),
        cmocka_unit_test(nothing_worse_than_the_recipe_is_chosen),
        cmocka_unit_test(the_recipes_metric_decides_and_the_loss_breaks_ties),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
