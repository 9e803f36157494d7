#include "base/portable_math.h"
#include "base/random.h"

#include <float.h>
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#ifdef __x86_64__
#include <pmmintrin.h>
#endif

enum { DRAWS = 50000 };

/* Evenly in [low, high], with every bit of the significand drawn. */
static double draw(double low, double high, uint32_t index, uint32_t stream)
{
    RandomWords random = random_words(0, stream, 0, 0, index);
    double unit = (random.word[0] + random_unit(random.word[1])) * 0x1p-32;
    return low + (high - low) * unit;
}

/* Positive, with the exponent drawn evenly from denormals to the largest. */
static double draw_magnitude(uint32_t index)
{
    return ldexp(draw(1, 2, index, 0), (int)draw(-1074, 1023, index, 1));
}

static void check_ulps(double value, long double exact, double allowed, double x)
{
    double ulp = fmax(ldexp(DBL_EPSILON, ilogbl(exact)), DBL_TRUE_MIN);
    double ulps = (double)(fabsl(value - exact) / ulp);
    if (!(ulps <= allowed))
        fail_msg("at %a: %a is %g ulps from %La", x, value, ulps, exact);
}

static void check_same(double value, double expected)
{
    assert_memory_equal(&value, &expected, sizeof value);
}

static void exp_and_log_are_within_an_ulp(void **state)
{
    (void)state;
    for (uint32_t i = 0; i < DRAWS; i++) {
        double powers[] = {draw(-745, 709.7, i, 0), draw(-2, 2, i, 0), draw(-1e-6, 1e-6, i, 0)};
        for (int j = 0; j < COUNT_OF(powers); j++)
            check_ulps(portable_exp(powers[j]), expl(powers[j]), 1, powers[j]);
        double numbers[] = {draw_magnitude(i), draw(0, 4, i, 0), draw(1 - 1e-6, 1 + 1e-6, i, 0)};
        for (int j = 0; j < COUNT_OF(numbers); j++)
            check_ulps(portable_log(numbers[j]), logl(numbers[j]), 1, numbers[j]);
    }
}

static void sin_and_cos_are_within_two_ulps_even_near_their_zeros(void **state)
{
    (void)state;
    for (uint32_t i = 0; i < DRAWS; i++) {
        double angles[] = {draw(-7, 7, i, 0), draw(-1024, 1024, i, 0), draw(0, 1e-7, i, 0),
                           (i % 651 + 1) * M_PI_2};
        for (int j = 0; j < COUNT_OF(angles); j++) {
            check_ulps(portable_sin(angles[j]), sinl(angles[j]), 2, angles[j]);
            check_ulps(portable_cos(angles[j]), cosl(angles[j]), 2, angles[j]);
        }
    }
}

static void pow_is_within_its_bound(void **state)
{
    (void)state;
    for (uint32_t i = 0; i < DRAWS; i++) {
        double pairs[][2] = {{draw(0, 12, i, 0), draw(-3, 3, i, 1)},
                             {draw(0.5, 2, i, 0), draw(-900, 900, i, 1)},
                             {draw(0.9, 1.1, i, 0), draw(-6000, 6000, i, 1)},
                             {draw_magnitude(i), draw(-0.9, 0.9, i, 2)}};
        for (int j = 0; j < COUNT_OF(pairs); j++) {
            double x = pairs[j][0];
            double y = pairs[j][1];
            check_ulps(portable_pow(x, y), powl(x, y), 2 + fabs(y) + 2 * fabs(log(x)), x);
        }
    }
}

static void round_results_are_exact(void **state)
{
    (void)state;
    check_same(portable_exp(0), 1);
    check_same(portable_log(1), 0);
    check_same(portable_cos(0), 1);
    check_same(portable_cos(M_PI), -1);
    check_same(portable_sin(M_PI_2), 1);
    check_same(portable_pow(10, 22), 1e22);
    check_same(portable_pow(10, -3), 1e-3);
    for (int n = -1074; n <= 1023; n++)
        check_same(portable_pow(2, n), ldexp(1, n));
    for (uint32_t i = 0; i < DRAWS; i++)
        check_same(portable_pow(draw_magnitude(i), 1), draw_magnitude(i));
}

/* The sign of a NaN is left open by C, and ours is always clear. */
static void check_special(double value, double expected)
{
    check_same(value, isnan(expected) ? NAN : expected);
}

static void special_values_are_those_of_the_c_standard(void **state)
{
    (void)state;
    const double specials[] = {0, -0.0, INFINITY, -INFINITY, NAN, -NAN};
    const double bases[] = {0, 0.25, 1, 4, INFINITY, NAN};
    const double exponents[] = {-INFINITY, -1e9, -1500, -1, 0, 2, 1500, 1e9, INFINITY, NAN};
    for (int i = 0; i < COUNT_OF(specials); i++) {
        check_special(portable_exp(specials[i]), exp(specials[i]));
        check_special(portable_log(specials[i]), log(specials[i]));
        check_special(portable_sin(specials[i]), sin(specials[i]));
        check_special(portable_cos(specials[i]), cos(specials[i]));
    }
    for (int i = 0; i < COUNT_OF(bases); i++)
        for (int j = 0; j < COUNT_OF(exponents); j++)
            check_special(portable_pow(bases[i], exponents[j]), pow(bases[i], exponents[j]));
    check_same(portable_exp(710), INFINITY);
    check_same(portable_exp(-746), 0);
    check_same(portable_log(-1), NAN);
    check_same(portable_pow(-2, 2), NAN);
    check_same(portable_cos(1025), NAN);
}

/* FNV-1a over the bits of many results, all of which are normal numbers. */
static uint64_t hash_of_results(void)
{
    uint64_t hash = 0xcbf29ce484222325;
    for (uint32_t i = 0; i < DRAWS; i++) {
        uint64_t denormal_bits = i + 1;
        double denormal;
        memcpy(&denormal, &denormal_bits, sizeof denormal);
        double x = draw(-700, 700, i, 0);
        double results[] = {portable_exp(x),
                            portable_exp(denormal),
                            portable_log(fabs(x)),
                            portable_log(denormal),
                            portable_sin(x),
                            portable_cos(x),
                            portable_cos(denormal),
                            portable_pow(fabs(x), draw(-50, 50, i, 1)),
                            portable_pow(denormal, 0.5)};
        for (size_t byte = 0; byte < sizeof results; byte++)
            hash = (hash ^ ((const uint8_t *)results)[byte]) * 0x100000001b3;
    }
    return hash;
}

static void results_are_the_recorded_bits_whether_or_not_denormals_are_flushed(void **state)
{
    (void)state;
    const uint64_t recorded = 0x5574f186743dacd7;
    assert_int_equal(hash_of_results(), recorded);
#ifdef __x86_64__
    unsigned mode = _mm_getcsr();
    _mm_setcsr(mode | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
    uint64_t flushed = hash_of_results();
    _mm_setcsr(mode);
    assert_int_equal(flushed, recorded);
#endif
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(exp_and_log_are_within_an_ulp),
        cmocka_unit_test(sin_and_cos_are_within_two_ulps_even_near_their_zeros),
        cmocka_unit_test(pow_is_within_its_bound),
        cmocka_unit_test(round_results_are_exact),
        cmocka_unit_test(special_values_are_those_of_the_c_standard),
        cmocka_unit_test(results_are_the_recorded_bits_whether_or_not_denormals_are_flushed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
