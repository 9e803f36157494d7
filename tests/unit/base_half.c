/* The conversions of f16, against the definition of IEEE 754, at every value and every tie. */
#include "base/half.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

/* Of a positive f16. That of infinity's bits is 2^16, to which the largest finite one rounds up. */
static float defined_value(int bits)
{
    int exponent = bits >> 10, fraction = bits & 0x3ff;
    return exponent ? ldexpf((float)(fraction + 0x400), exponent - 25)
                    : ldexpf((float)fraction, -24);
}

static void assert_rounds_to(float value, int bits)
{
    assert_int_equal(float_to_half(value), bits);
    assert_int_equal(float_to_half(-value), bits | 0x8000);
}

static void finite_values_are_exact_and_ties_go_to_even(void **state)
{
    (void)state;
    for (int bits = 0; bits < HALF_INFINITY; bits++) {
        float value = defined_value(bits);
        assert_int_equal(bits_of_float(half_to_float(bits)), bits_of_float(value));
        assert_int_equal(bits_of_float(half_to_float(bits | 0x8000)), bits_of_float(-value));
        assert_rounds_to(value, bits);
        float tie = (value + defined_value(bits + 1)) / 2;
        assert_rounds_to(nextafterf(tie, 0), bits);
        assert_rounds_to(tie, bits + bits % 2);
        assert_rounds_to(nextafterf(tie, INFINITY), bits + 1);
    }
}

static void the_rest_is_zero_infinite_or_nan(void **state)
{
    (void)state;
    assert_rounds_to(0x1p-149F, 0);
    assert_rounds_to(0x1p16F, HALF_INFINITY);
    assert_rounds_to(0x1p127F, HALF_INFINITY);
    assert_rounds_to(INFINITY, HALF_INFINITY);
    assert_true(half_to_float(HALF_INFINITY | 0x8000) == -INFINITY);
    for (int bits = HALF_INFINITY + 1; bits < 0x8000; bits++)
        assert_true(isnan(half_to_float(bits)));
    assert_int_equal(float_to_half(float_of_bits(FLOAT_INFINITY + 1)), 0x7e00);
    assert_int_equal(float_to_half(float_of_bits(UINT32_MAX)), 0x7e00);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(finite_values_are_exact_and_ties_go_to_even),
        cmocka_unit_test(the_rest_is_zero_infinite_or_nan),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
