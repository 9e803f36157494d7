/* Each function reduces its argument to a small interval, and there sums a Taylor series up to the
 * last term that a double can notice. */
#include "base/portable_math.h"

#include "base/common.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(FLT_EVAL_METHOD == 0, "results need each operation rounded to its own type");
#ifdef __FAST_MATH__
#error "-ffast-math lets the compiler change results; remove it, or -Ofast, from the flags"
#endif

/* Constants in parts that add up to them. All parts but the last end in at least 20 zero bits, so
 * their products with a small integer are exact (Cody and Waite's reduction). */
static const double LN2[] = {0x1.62e42feep-1, 0x1.a39ef35793c76p-33};
static const double HALF_PI[] = {0x1.921fb544p0, 0x1.0b4611a4p-34, 0x1.13198a2e03707p-65};

enum { FRACTION_BITS = 52, EXPONENT_BIAS = 1023, DENORMAL_EXPONENT = -1074 };

static uint64_t bits_of(double x)
{
    uint64_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

static double from_bits(uint64_t bits)
{
    double x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

static int nearest_integer(double x)
{
    return (int)(x + copysign(0.5, x));
}

/* terms[0] + terms[1] x + ..., for an even count. Even and odd powers are two chains of Horner's
 * rule, which the processor runs side by side. */
static inline double polynomial(const double *terms, int count, double x)
{
    double square = x * x;
    double even = terms[count - 2];
    double odd = terms[count - 1];
#pragma GCC unroll 8
    for (int i = count - 4; i >= 0; i -= 2) {
        even = even * square + terms[i];
        odd = odd * square + terms[i + 1];
    }
    return even + odd * x;
}

/* By its bits, since a denormal compares equal to zero when denormals are flushed. */
static bool is_positive_and_finite(double x)
{
    return bits_of(x) > 0 && bits_of(x) < bits_of(INFINITY);
}

/* mantissa * 2^exponent, with the mantissa in [sqrt(1/2), sqrt(2)). */
typedef struct Decomposed {
    double mantissa;
    int exponent;
} Decomposed;

static inline Decomposed decompose(double x)
{
    uint64_t bits = bits_of(x);
    int exponent = 0;
    if (bits < bits_of(DBL_MIN)) {
        bits = bits_of((double)(int64_t)bits);
        exponent = DENORMAL_EXPONENT;
    }
    /* The sum carries into the exponent field if the significand is sqrt(2) or more. */
    uint64_t field = (bits + (bits_of(1) - bits_of(M_SQRT1_2))) >> FRACTION_BITS;
    int doublings = (int)field - EXPONENT_BIAS;
    double mantissa = from_bits(bits - ((uint64_t)doublings << FRACTION_BITS));
    return (Decomposed){mantissa, exponent + doublings};
}

double portable_exp(double x)
{
    static const double inverse_factorials[] = {
        1.0 / 2,     1.0 / 6,      1.0 / 24,      1.0 / 120,      1.0 / 720,       1.0 / 5040,
        1.0 / 40320, 1.0 / 362880, 1.0 / 3628800, 1.0 / 39916800, 1.0 / 479001600, 1.0 / 6227020800,
    };
    if (isnan(x))
        return NAN;
    if (fabs(x) > 750)
        return x > 0 ? INFINITY : 0;
    /* exp(x) = 2^k exp(r), with |r| <= log(2) / 2. */
    int k = nearest_integer(x * M_LOG2E);
    double high = x - k * LN2[0];
    double low = k * LN2[1];
    double r = high - low;
    double tail = r * r * polynomial(inverse_factorials, COUNT_OF(inverse_factorials), r);
    return ldexp(1 + (high + (tail - low)), k);
}

double portable_log(double x)
{
    static const double atanh_terms[] = {2.0 / 3,  2.0 / 5,  2.0 / 7,  2.0 / 9,  2.0 / 11,
                                         2.0 / 13, 2.0 / 15, 2.0 / 17, 2.0 / 19, 2.0 / 21};
    if (!is_positive_and_finite(x))
        return bits_of(fabs(x)) == 0 ? -INFINITY : x > 0 ? INFINITY : NAN;
    /* log(1 + f) = 2 atanh(s) = 2 s + s tail, with s = f / (2 + f). The division rounds, so 2 s is
     * written as f - h + s h, with h = f^2 / 2: the leading term is then exact. */
    Decomposed parts = decompose(x);
    double f = parts.mantissa - 1;
    double s = f / (2 + f);
    double h = 0.5 * f * f;
    double tail = s * s * polynomial(atanh_terms, COUNT_OF(atanh_terms), s * s);
    double small_terms = s * (h + tail) + parts.exponent * LN2[1];
    return parts.exponent * LN2[0] + (f - (h - small_terms));
}

static double whole_power(double x, int n)
{
    double power = 1;
    for (int rest = abs(n); rest; rest /= 2) {
        if (rest % 2)
            power *= x;
        x *= x;
    }
    return n < 0 ? 1 / power : power;
}

double portable_pow(double x, double y)
{
    /* Up to here, the power of a mantissa can neither overflow nor underflow. */
    enum { LARGEST_WHOLE_EXPONENT = 2000 };
    if (y == 0 || x == 1)
        return 1;
    if (!is_positive_and_finite(x) || !(fabs(y) <= LARGEST_WHOLE_EXPONENT))
        return portable_exp(y * portable_log(x));
    /* x^y = mantissa^n 2^(exponent n) x^(y - n), and the last factor may be far from 1. */
    int n = nearest_integer(y);
    Decomposed base = decompose(x);
    Decomposed rest = decompose(portable_exp((y - n) * portable_log(x)));
    return ldexp(whole_power(base.mantissa, n) * rest.mantissa, base.exponent * n + rest.exponent);
}

/* sin(x + quarter_turns * pi / 2) */
static double shifted_sine(double x, unsigned quarter_turns)
{
    static const double sine_terms[] = {
        -1.0 / 6,        1.0 / 120,        -1.0 / 5040,          1.0 / 362880,
        -1.0 / 39916800, 1.0 / 6227020800, -1.0 / 1307674368000, 1.0 / 355687428096000,
    };
    static const double cosine_terms[] = {
        -1.0 / 2,       1.0 / 24,        -1.0 / 720,         1.0 / 40320,
        -1.0 / 3628800, 1.0 / 479001600, -1.0 / 87178291200, 1.0 / 20922789888000,
    };
    if (!(fabs(x) <= 1024))
        return NAN;
    /* x = k pi / 2 + r, with |r| <= pi / 4. */
    int k = nearest_integer(x * M_2_PI);
    double high = x - k * HALF_PI[0] - k * HALF_PI[1];
    double low = k * HALF_PI[2];
    double r = high - low;
    double square = r * r;
    unsigned quadrant = (unsigned)k + quarter_turns;
    double value;
    if (quadrant & 1)
        value = 1 + square * polynomial(cosine_terms, COUNT_OF(cosine_terms), square);
    else
        value = high + (r * square * polynomial(sine_terms, COUNT_OF(sine_terms), square) - low);
    return quadrant & 2 ? -value : value;
}

double portable_sin(double x)
{
    /* The series would add nothing here, and would lose the sign of a zero. */
    return fabs(x) < 0x1p-27 ? x : shifted_sine(x, 0);
}

double portable_cos(double x)
{
    return shifted_sine(x, 1);
}
