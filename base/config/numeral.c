#include "base/config/numeral.h"

#include <ctype.h>
#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool is_digit(char c)
{
    return isdigit((unsigned char)c);
}

static const char *skip_sign(const char *at)
{
    return at + (*at == '+' || *at == '-');
}

/* Appends a run of digits, less the underscores between them, and returns where it ends. */
static const char *take_digits(char *digits, int *count, const char *at)
{
    while (is_digit(*at) && *count < NUMERAL_MAX_LENGTH) {
        digits[(*count)++] = *at++;
        at += at[0] == '_' && is_digit(at[1]);
    }
    return at;
}

/* Works on the digits, since a double drops those past 2^53. `point` of them are before
 * the point. */
static void find_integer(Numeral *numeral, const char *digits, int count, long point, int sign)
{
    int64_t sum = 0;
    bool overflow = false;
    numeral->whole = true;
    for (long i = 0; i < count || (i < point && sum && !overflow); i++) {
        int digit = i < count ? digits[i] - '0' : 0;
        if (i >= point)
            numeral->whole &= digit == 0;
        else if (!overflow)
            overflow = __builtin_mul_overflow(sum, 10, &sum) ||
                       __builtin_add_overflow(sum, sign * digit, &sum);
    }
    numeral->exact = numeral->whole && !overflow;
    numeral->integer = numeral->exact ? sum : 0;
}

size_t numeral_scan(Numeral *numeral, const char *text)
{
    char digits[NUMERAL_MAX_LENGTH + 32] = "";
    int count = 0;
    const char *at = take_digits(digits, &count, skip_sign(text));
    long point = count;
    if (*at == '.')
        at = take_digits(digits, &count, at + 1);
    *numeral = (Numeral){0};
    if (count == 0)
        return 0;
    if ((*at == 'e' || *at == 'E') && is_digit(*skip_sign(at + 1))) {
        char *end;
        long exponent = strtol(at + 1, &end, 10);
        point += larger(INT16_MIN, smaller(exponent, INT16_MAX));
        at = end;
    }
    int sign = *text == '-' ? -1 : 1;
    bool zero = (int)strspn(digits, "0") == count;
    find_integer(numeral, digits, count, point, sign);
    snprintf(digits + count, sizeof digits - count, "e%ld", point - count);
    numeral->value = sign * strtod(digits, NULL);
    numeral->in_range = isfinite(numeral->value) && (zero || numeral->value != 0);
    return at - text;
}

bool numeral_parse(Numeral *numeral, const char *text)
{
    size_t length = numeral_scan(numeral, text);
    return length && !text[length];
}

ShortText numeral_text(double value)
{
    char shortest[32];
    int decimals = -1;
    do
        snprintf(shortest, sizeof shortest, "%.*e", ++decimals, value);
    while (decimals < DBL_DECIMAL_DIG - 1 && strtod(shortest, NULL) != value);

    int mantissa = (int)strcspn(shortest, "e");
    long exponent = isfinite(value) ? strtol(shortest + mantissa + 1, NULL, 10) : 0;
    ShortText text;
    if (exponent >= -4 && exponent < DBL_DIG)
        snprintf(text.text, sizeof text.text, "%.*f", (int)larger(decimals - exponent, 0), value);
    else /* YAML 1.1 wants both a point and a signed exponent. */
        snprintf(text.text, sizeof text.text, "%.*s%se%+ld", mantissa, shortest,
                 decimals ? "" : ".0", exponent);
    return text;
}
