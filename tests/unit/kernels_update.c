/* The scalar arithmetic of kernels/update.h, on which both back ends rely. */
#include "base/random.h"
#include "kernels/update.h"

#include <float.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

/* cmocka's assert_float_equal narrows to float. */
#define assert_close(actual, expected, relative) \
    assert_true(fabs((actual) - (expected)) <= (relative)*fabs(expected))

/* Any finite float, each exponent as likely as any other. */
static float any_float(uint32_t index)
{
    RandomWords words = random_words(1, 0, 0, 0, index);
    uint32_t exponent = random_below(words.word[1], NOT_FINITE_EXPONENT);
    uint32_t bits = (words.word[0] & 0x807fffff) | exponent << 23;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static double in_whole_units(float value)
{
    return ldexp(trunc(ldexp(value, 64)), -64);
}

/* What a transport does. */
static void add_limbs(ExactSum *sum, const ExactSum *other, int64_t times)
{
    for (int i = 0; i < EXACT_LIMBS; i++)
        sum->limb[i] += times * other->limb[i];
}

static void every_float_is_kept_down_to_the_unit(void **unused)
{
    (void)unused;
    const float edges[] = {0, -0.0F, FLT_TRUE_MIN, 0x1p-65F, 0x1p-64F, -0x1.8p-64F, 1, -FLT_MAX};
    for (int i = 0; i < 20000; i++) {
        float value = i < COUNT_OF(edges) ? edges[i] : any_float(i);
        ExactSum sum = {0};
        assert_true(exact_add(&sum, value));
        assert_true(exact_value(&sum) == in_whole_units(value));
    }
}

static void sums_ignore_order_and_grouping(void **unused)
{
    (void)unused;
    enum { COUNT = 4999, RANKS = 7 }; /* a prime, so that any stride visits every value */
    ExactSum in_order = {0}, combined = {0}, parts[RANKS] = {0};
    for (int i = 0; i < COUNT; i++) {
        exact_add(&in_order, any_float(i));
        exact_add(&parts[i % RANKS], any_float(i * 1237 % COUNT));
    }
    for (int rank = 0; rank < RANKS; rank++)
        add_limbs(&combined, &parts[rank], 1);
    assert_memory_equal(&combined, &in_order, sizeof combined);
}

static void a_small_value_survives_among_huge_ones(void **unused)
{
    (void)unused;
    ExactSum sum = {0};
    for (int i = 0; i < 1000; i++)
        exact_add(&sum, any_float(i));
    exact_add(&sum, 0x1.234p-50F);
    for (int i = 0; i < 1000; i++)
        exact_add(&sum, -any_float(i));
    assert_true(exact_value(&sum) == 0x1.234p-50);
}

/* At every scale, a difference that borrows from the next limb. */
static void neighbouring_floats_leave_their_difference(void **unused)
{
    (void)unused;
    for (int exponent = -40; exponent < FLT_MAX_EXP; exponent++) {
        float power = ldexpf(1, exponent);
        ExactSum sum = {0};
        exact_add(&sum, -power);
        exact_add(&sum, nextafterf(power, 0));
        assert_true(exact_value(&sum) == -ldexp(1, exponent - FLT_MANT_DIG));
    }
}

static void a_sum_holds_two_billion_of_the_largest_float(void **unused)
{
    (void)unused;
    ExactSum one = {0}, many = {0};
    exact_add(&one, FLT_MAX);
    add_limbs(&many, &one, 1LL << 31);
    assert_true(exact_value(&many) == 0x1p31 * FLT_MAX);
}

static void values_that_are_not_finite_add_nothing(void **unused)
{
    (void)unused;
    ExactSum sum = {0};
    exact_add(&sum, 3);
    assert_false(exact_add(&sum, NAN));
    assert_false(exact_add(&sum, INFINITY));
    assert_false(exact_add(&sum, -INFINITY));
    assert_true(exact_value(&sum) == 3);
}

typedef struct Step {
    StepStats step_stats;
    ExactSum metrics[METRIC_COUNT];
} Step;

/* Eight micro-batches, and 128 targets in a full batch. */
static const OverflowCheckParameters eight_micro_batches = {.micro_batch_bits = 3,
                                                            .nominal_targets = 128};

static Step step_with(float largest_gradient, float targets)
{
    Step step = {0};
    uint32_t bits;
    memcpy(&bits, &largest_gradient, sizeof bits);
    step.step_stats.exponents[bits >> 23 & 0xff] = 1;
    exact_add(&step.metrics[METRIC_TARGETS], targets);
    exact_add(&step.metrics[METRIC_WEIGHT], targets);
    return step;
}

static void judge(StepState *state, Step step)
{
    step_overflow_check(state, &step.step_stats, eight_micro_batches);
}

static void an_ordinary_step_is_applied(void **unused)
{
    (void)unused;
    StepState state = {.fraction_bits = USUAL_FRACTION_BITS, .pending_signals = 2};
    Step step = step_with(2.5F, 32);
    assert_int_equal(step_stats_bytes(METRIC_COUNT), sizeof step);
    step.step_stats.exponents[90] = 5;
    step.step_stats.pending_signals[0] = 3;
    step.step_stats.pending_signals[PENDING_KINDS - 1] = 1;
    exact_add(&step.metrics[METRIC_LOSS], 70.5F);
    exact_add(&step.metrics[METRIC_CORRECT], 9);
    exact_add(&step.step_stats.squared_norms, 3 * square_scale(&state) * square_scale(&state));
    judge(&state, step);

    assert_true(state.apply);
    assert_int_equal(state.steps, 1);
    assert_int_equal(state.updates, 1);
    assert_int_equal(state.repeated_steps + state.empty_steps + state.diverged_step, 0);
    assert_int_equal(state.fraction_bits, 44);
    assert_int_equal(state.pending_signals, 1 | 1 << (PENDING_KINDS - 1));
    assert_true(state.metrics[METRIC_LOSS] == 70.5 && state.metrics[METRIC_CORRECT] == 9);
    /* A quarter of the nominal targets: each weighs four times as much. */
    assert_true(state.gradient_scale == 4 * 0x1p-44);
    assert_true(state.micro_batch_squared_norms == 4 * 4 * 3);
}

/* As the loop does. Returns whether the step had to be repeated. */
static bool take_step(StepState *state, Step step)
{
    judge(state, step);
    if (!state->must_repeat)
        return false;
    assert_false(state->apply);
    assert_true(state->gradient_scale == 0);
    state->must_repeat = false;
    judge(state, step);
    assert_false(state->must_repeat);
    return true;
}

/* Repeated exactly when eight such micro-batches could reach 2^62, or the gradient has fewer than
 * 30 bits and could have more. Either way, the next step has room for one 256 times as large. */
static void every_finite_gradient_is_applied_in_a_fixed_point_that_holds_it(void **unused)
{
    (void)unused;
    for (int bits = -77; bits <= MAX_FRACTION_BITS; bits++) {
        for (int exponent = FLT_MIN_EXP; exponent <= FLT_MAX_EXP; exponent++) {
            float gradient = ldexpf(1 - FLT_EPSILON / 2, exponent);
            if (gradient <= FLT_MIN)
                continue;
            StepState state = {.fraction_bits = bits};
            double units = ldexp(gradient, bits);
            bool fits = 8 * units < 0x1p62 && (units >= 0x1p29 || bits == MAX_FRACTION_BITS);
            assert_int_equal(take_step(&state, step_with(gradient, 128)), !fits);
            assert_true(state.apply && state.steps == 1 && state.updates == 1);
            assert_int_equal(state.repeated_steps, !fits);
            units = gradient / state.gradient_scale;
            assert_true(8 * units < 0x1p62);
            assert_true(units >= 0x1p29 || state.gradient_scale == 0x1p-127);
            assert_true(ldexp(256 * 8.0 * gradient, (int)state.fraction_bits) < 0x1p62);
        }
    }
}

static void the_scale_follows_large_and_tiny_gradients(void **unused)
{
    (void)unused;
    StepState state = {.fraction_bits = USUAL_FRACTION_BITS};
    const struct {
        float gradient;
        bool repeated;
        int next_bits;
    } steps[] = {
        {1, false, 44},        {0x1p30F, true, 20},   {0x1p30F, false, 20}, {0x1p38F, false, 12},
        {0x1p47F, true, 3},    {0, false, 44},        {1, false, 44},       {1, false, 45},
        {0x1p-10F, false, 45}, {0x1p-50F, true, 100}, {0, false, 100},      {0x1p-120F, true, 127},
        {1, true, 50},
    };
    for (int i = 0; i < COUNT_OF(steps); i++) {
        assert_int_equal(take_step(&state, step_with(steps[i].gradient, 128)), steps[i].repeated);
        assert_int_equal(state.fraction_bits, steps[i].next_bits);
    }
    assert_int_equal(state.steps, COUNT_OF(steps));
    assert_int_equal(state.updates, COUNT_OF(steps));
    assert_int_equal(state.repeated_steps, 5);
}

static void steps_queued_behind_one_to_repeat_pass_on_only_their_requests(void **unused)
{
    (void)unused;
    StepState state = {.fraction_bits = USUAL_FRACTION_BITS};
    judge(&state, step_with(0x1p30F, 128));
    Step queued[] = {step_with(0x1p30F, 128), step_with(NAN, 128), step_with(0, 0)};
    for (int i = 0; i < COUNT_OF(queued); i++) {
        queued[i].step_stats.pending_signals[i] = 1;
        queued[i].step_stats.counts = (Counts){1, 1};
        judge(&state, queued[i]);
        assert_true(state.must_repeat && !state.apply);
        assert_int_equal(state.pending_signals, 1 << i);
    }
    assert_int_equal(state.repeated_steps, 1);
    assert_int_equal(state.fraction_bits, 20);
    assert_int_equal(state.steps + state.diverged_step + state.empty_steps + state.tokens, 0);
}

static void a_step_without_targets_is_counted_and_changes_nothing(void **unused)
{
    (void)unused;
    StepState state = {.fraction_bits = 20, .apply = true, .gradient_scale = 1};
    judge(&state, step_with(0, 0));
    assert_false(state.apply);
    assert_true(state.gradient_scale == 0);
    assert_int_equal(state.steps, 1);
    assert_int_equal(state.empty_steps, 1);
    assert_int_equal(state.updates + state.repeated_steps, 0);
    assert_int_equal(state.fraction_bits, 20);
}

static void the_mean_is_over_weight_and_not_targets(void **unused)
{
    (void)unused;
    StepState state = {.fraction_bits = USUAL_FRACTION_BITS};
    Step step = step_with(1, 128);
    step.metrics[METRIC_WEIGHT] = (ExactSum){0};
    judge(&state, step);
    assert_false(state.apply);
    assert_int_equal(state.empty_steps, 1);

    exact_add(&step.metrics[METRIC_WEIGHT], 0.25F);
    judge(&state, step);
    assert_true(state.apply);
    assert_true(state.metrics[METRIC_TARGETS] == 128 && state.metrics[METRIC_WEIGHT] == 0.25);
    assert_true(state.gradient_scale == 512 * 0x1p-44);
}

static void damaged_samples_add_up_whatever_the_overflow_check(void **unused)
{
    (void)unused;
    StepState state = {.fraction_bits = USUAL_FRACTION_BITS};
    Step steps[] = {step_with(1, 128), step_with(0x1p30F, 128), step_with(0, 0), step_with(NAN, 1)};
    for (int i = 0; i < COUNT_OF(steps); i++) {
        steps[i].step_stats.counts.damaged = 1 << i;
        take_step(&state, steps[i]);
    }
    assert_int_equal(state.damaged_samples, 1 + 2 + 4 + 8);
    assert_int_equal(state.updates, 2);
}

static void divergence_is_final_and_keeps_its_step(void **unused)
{
    (void)unused;
    Step causes[] = {step_with(NAN, 128), step_with(-INFINITY, 0), step_with(1, 128)};
    causes[2].step_stats.not_finite = 2;
    for (int i = 0; i < COUNT_OF(causes); i++) {
        StepState state = {.fraction_bits = USUAL_FRACTION_BITS};
        judge(&state, step_with(1, 128));
        judge(&state, causes[i]);
        assert_false(state.apply);
        judge(&state, causes[i]);
        judge(&state, step_with(1, 128));
        assert_false(state.apply);
        assert_int_equal(state.diverged_step, 2);
        assert_int_equal(state.updates, 1);
    }
}

/* A step in fp16, whose backward pass overflows once its scaled gradient passes 65,504. */
static void judge_in_fp16(StepState *state, float gradient, bool is_loss_finite)
{
    float scaled = ldexpf(gradient, (int)state->loss_scale_exponent);
    Step step = step_with(scaled > 65504 ? INFINITY : scaled, 128);
    step.step_stats.not_finite = !is_loss_finite;
    OverflowCheckParameters parameters = eight_micro_batches;
    parameters.scales_loss = true;
    state->must_repeat = false;
    step_overflow_check(state, &step.step_stats, parameters);
}

static StepState first_state_in_fp16(void)
{
    StepState state = {.fraction_bits = USUAL_FRACTION_BITS};
    step_set_loss_scale(&state, FIRST_LOSS_SCALE_EXPONENT);
    return state;
}

static void the_loss_scale_backs_off_and_grows_again(void **unused)
{
    (void)unused;
    StepState state = first_state_in_fp16();
    for (int exponent = 14; exponent >= 10; exponent -= 2) {
        judge_in_fp16(&state, 50, true);
        assert_true(state.must_repeat && !state.apply && !state.steps);
        assert_int_equal(state.loss_scale_exponent, exponent);
    }
    /* The integer sum is that of the same gradients without a loss scale. */
    for (int step = 1; step <= 250 * 30; step++) {
        judge_in_fp16(&state, step == 1 ? 50 : 0x1p-20F, true);
        assert_true(state.apply);
        assert_true(step > 1 || state.gradient_scale == 0x1p-44);
        assert_int_equal(state.loss_scale_exponent, smaller(14 + step / 250, 32));
        if (step == 1) /* so that the next, which is far smaller, is not repeated */
            state.fraction_bits += 16;
    }
    assert_int_equal(state.repeated_steps, 3);
}

static void no_loss_scale_hides_a_divergence(void **unused)
{
    (void)unused;
    StepState state = first_state_in_fp16();
    judge_in_fp16(&state, NAN, false);
    assert_int_equal(state.diverged_step, 1);
    assert_int_equal(state.repeated_steps, 0);

    state = first_state_in_fp16();
    for (int attempt = 0; attempt < 20; attempt++)
        judge_in_fp16(&state, NAN, true);
    assert_int_equal(state.diverged_step, 1);
    assert_int_equal(state.repeated_steps, 16);
    assert_int_equal(state.updates, 0);
}

static void clipping_only_shrinks(void **unused)
{
    (void)unused;
    StepState state = {0};
    step_clip(&state, 25, (ClipParameters){2});
    assert_true(state.gradient_norm == 5);
    assert_true(state.clip_factor == 0.39999992F); /* 2 / (5 + 1e-6) */
    step_clip(&state, 25, (ClipParameters){6});
    assert_true(state.clip_factor == 1);
    step_clip(&state, 0, (ClipParameters){2});
    assert_true(state.gradient_norm == 0 && state.clip_factor == 1);
    step_clip(&state, 0x1p200, (ClipParameters){0});
    assert_true(state.gradient_norm == 0x1p100 && state.clip_factor == 1);
}

static void bias_correction_is_one_less_a_power(void **unused)
{
    (void)unused;
    const double betas[] = {0, 0.9, 0.999};
    const int64_t times[] = {1, 2, 3, 10, 255, 256, 12345, 1LL << 40};
    for (int b = 0; b < COUNT_OF(betas); b++) {
        for (int t = 0; t < COUNT_OF(times); t++) {
            /* The subtraction magnifies an epsilon by up to 1 / (1 - beta). */
            assert_close(bias_correction(betas[b], times[t]), 1 - pow(betas[b], (double)times[t]),
                         4 * DBL_EPSILON / (1 - betas[b]));
        }
    }
}

static void momentum_weighs_the_new_value(void **unused)
{
    (void)unused;
    assert_true(running_average(8, 0.25F, 4) == 7);
    assert_true(running_average(0.1F, 0, 4) == 0.1F);
    assert_true(running_average(8, 1, 0.1) == 0.1F);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_float_is_kept_down_to_the_unit),
        cmocka_unit_test(sums_ignore_order_and_grouping),
        cmocka_unit_test(a_small_value_survives_among_huge_ones),
        cmocka_unit_test(neighbouring_floats_leave_their_difference),
        cmocka_unit_test(a_sum_holds_two_billion_of_the_largest_float),
        cmocka_unit_test(values_that_are_not_finite_add_nothing),
        cmocka_unit_test(an_ordinary_step_is_applied),
        cmocka_unit_test(every_finite_gradient_is_applied_in_a_fixed_point_that_holds_it),
        cmocka_unit_test(the_scale_follows_large_and_tiny_gradients),
        cmocka_unit_test(steps_queued_behind_one_to_repeat_pass_on_only_their_requests),
        cmocka_unit_test(a_step_without_targets_is_counted_and_changes_nothing),
        cmocka_unit_test(the_mean_is_over_weight_and_not_targets),
        cmocka_unit_test(damaged_samples_add_up_whatever_the_overflow_check),
        cmocka_unit_test(divergence_is_final_and_keeps_its_step),
        cmocka_unit_test(the_loss_scale_backs_off_and_grows_again),
        cmocka_unit_test(no_loss_scale_hides_a_divergence),
        cmocka_unit_test(clipping_only_shrinks),
        cmocka_unit_test(bias_correction_is_one_less_a_power),
        cmocka_unit_test(momentum_weighs_the_new_value),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
