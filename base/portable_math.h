/* Elementary functions that give the same bits on every platform. The C library's do not: their
 * last bit varies with the library, its version and the processor. These use only operations that
 * IEEE 754 defines exactly, and a result that is a normal number does not depend on whether
 * denormals are flushed. `scripts/lint libm` keeps the C library's away from results. */
#pragma once

/* Within 1 ulp. */
double portable_exp(double x);
double portable_log(double x);

/* For x >= 0; NaN otherwise. Within 2 + |y| + 2 |log x| ulps, so it suits small exponents. Exact
 * for y = 0 and y = 1, and for whole powers that a double holds, such as 10^3 and 2^-30. */
double portable_pow(double x, double y);

/* Within 2 ulps for |x| <= 1024, and NaN beyond. */
double portable_sin(double x);
double portable_cos(double x);
