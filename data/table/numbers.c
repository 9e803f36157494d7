/* Numbers as tables have them: 1234.5, 1.2345e3, 1,234.5, 1234,5, 1.234,5 and 1 234,5. */
#include "base/magic.h"
#include "data/table/format.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

enum { MAX_DIGITS = 400, SURVEYED_NUMBERS = 1000 };

/* The digits that 64 bits hold, and the highest powers of ten and of five that are exact in a
 * double and in 64 bits. */
enum { INTEGER_DIGITS = 19, DOUBLE_POWER = 22, INTEGER_POWER = 27 };

static const double powers[DOUBLE_POWER + 1] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                                1e8,  1e9,  1e10, 1e11, 1e12, 1e13, 1e14, 1e15,
                                                1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};

typedef struct Decimal {
    char digits[MAX_DIGITS + 32];
    int count;
    uint64_t integer; /* that the digits spell, if they are few */
} Decimal;

static bool is_digit(char character)
{
    return character >= '0' && character <= '9';
}

/* Returns how many there were. */
static int take_digits(Decimal *decimal, const char **at)
{
    const char *start = *at, *next = start;
    int count = decimal->count;
    uint64_t integer = decimal->integer;
    for (; is_digit(*next) && count < MAX_DIGITS; next++) {
        decimal->digits[count++] = *next;
        integer = 10 * integer + (*next - '0');
    }
    decimal->count = count;
    decimal->integer = integer;
    *at = next;
    return (int)(next - start);
}

/* The bytes of a separator of thousands, if a digit follows it. */
static size_t separator_bytes(const char *at, char mark)
{
    size_t size = 0;
    if (*at == (mark == '.' ? ',' : '.') || *at == ' ' || *at == '\'')
        size = 1;
    else if (*at & 0x80)
        size = !strncmp(at, "\u00A0", 2)                                ? 2
               : !strncmp(at, "\u202F", 3) || !strncmp(at, "\u2019", 3) ? 3
                                                                        : 0;
    return size && is_digit(at[size]) ? size : 0;
}

/* integer / 10^power. The quotient has over 64 bits, whose last tells of a remainder, so that its
 * one rounding is the right one. */
static double divide_exactly(uint64_t integer, int power)
{
    uint64_t divisor = 1;
    for (int i = 0; i < power; i++)
        divisor *= 5;
    int shift = 64 + __builtin_clzll(integer);
    __uint128_t dividend = (__uint128_t)integer << shift;
    __uint128_t quotient = dividend / divisor;
    return ldexp((double)(quotient | (quotient * divisor != dividend)), -shift - power);
}

/* As strtod rounds it, which takes several times as long. */
static double decimal_value(Decimal *decimal, long exponent)
{
    uint64_t integer = decimal->integer;
    bool fits = decimal->count <= INTEGER_DIGITS;
    if (fits && integer >> DBL_MANT_DIG == 0 && exponent >= -DOUBLE_POWER &&
        exponent <= DOUBLE_POWER)
        return exponent < 0 ? (double)integer / powers[-exponent]
                            : (double)integer * powers[exponent];
    if (fits && integer && exponent <= 0 && exponent >= -INTEGER_POWER)
        return divide_exactly(integer, (int)-exponent);
    snprintf(decimal->digits + decimal->count, sizeof decimal->digits - decimal->count, "e%ld",
             exponent);
    return strtod(decimal->digits, NULL);
}

/* `mark` is the decimal one. Only white space and a zero may follow the text. */
static bool parse(double *value, Bytes text, char mark)
{
    const char *at = text.data;
    bool has_minus_sign = bytes_hold_at(text, 0, MAGIC("\u2212"));
    bool is_negative = has_minus_sign || *at == '-';
    at += has_minus_sign ? 3 : is_negative || *at == '+';

    Decimal decimal;
    decimal.count = 0;
    decimal.integer = 0;
    bool may_have_groups = *at != '0';
    int leading = take_digits(&decimal, &at);
    may_have_groups &= leading >= 1 && leading <= 3;
    for (size_t size; may_have_groups && (size = separator_bytes(at, mark));) {
        at += size;
        if (take_digits(&decimal, &at) != 3)
            return false;
    }
    long exponent = 0;
    if (*at == mark) {
        at++;
        exponent = -take_digits(&decimal, &at);
    }
    if ((*at == 'e' || *at == 'E') && is_digit(at[1 + (at[1] == '+' || at[1] == '-')])) {
        char *end;
        exponent += larger(INT16_MIN, smaller(strtol(at + 1, &end, 10), INT16_MAX));
        at = end;
    }
    if (decimal.count == 0 || at != (const char *)text.data + text.size)
        return false;
    double magnitude = decimal_value(&decimal, exponent);
    *value = is_negative ? -magnitude : magnitude;
    return isfinite(magnitude);
}

/* As "1,234" and "1.234" do. */
static bool has_two_readings(Bytes text)
{
    const char *end = (const char *)text.data + text.size;
    if (text.size < 5 || (end[-4] != '.' && end[-4] != ','))
        return false;
    double value;
    return parse(&value, text, ',') && parse(&value, text, '.');
}

/* Reads the file again, for the numbers that only one mark explains. */
static bool survey_numbers(Table *table, Error *err)
{
    Table *again;
    if (!table_open(&again, table->path, table->request, err))
        return false;
    int points = 0, commas = 0;
    TableRow row;
    /* A bad row is reported when its turn comes. */
    while (points + commas < SURVEYED_NUMBERS && table_next(&row, again, &(Error){0}) &&
           row.cells) {
        for (int i = 0; i < again->columns.count; i++) {
            if (row.cells[i].kind != CELL_TEXT)
                continue;
            double value;
            bool by_point = parse(&value, cell_trimmed(row.cells[i]), '.');
            bool by_comma = parse(&value, cell_trimmed(row.cells[i]), ',');
            points += by_point && !by_comma;
            commas += by_comma && !by_point;
        }
    }
    table_close(again);
    table->has_surveyed_numbers = true;
    if (!points != !commas)
        table->decimal = points ? DECIMAL_POINT : DECIMAL_COMMA;
    return true;
}

static bool settle_mark(char *mark, Table *table, Bytes text, Error *err)
{
    if (!table->has_surveyed_numbers && !survey_numbers(table, err))
        return false;
    *mark = table->decimal == DECIMAL_COMMA ? ',' : '.';
    /* A country that writes a thousand as 1.000 divides cells by anything but commas. */
    bool is_usual = memchr(text.data, '.', text.size) && table->delimiter == ',';
    if (table->decimal == DECIMAL_AUTO && !is_usual)
        return refuse(err,
                      "%.*s may have a decimal mark or a separator of thousands, and the file's "
                      "other numbers do not tell; set data.decimal to point or comma",
                      (int)text.size, (const char *)text.data);
    return true;
}

/* Whether a point before so many digits is known to be the decimal mark. */
static bool point_is_decimal(const Table *table, int64_t decimals)
{
    DecimalMark stated = table->request->decimal;
    if (!table->delimiter || stated == DECIMAL_POINT)
        return true;
    return stated == DECIMAL_AUTO && (table->decimal == DECIMAL_POINT || decimals != 3);
}

bool table_plain_number(double *value, const Table *table, const Cell *cell)
{
    if (cell->kind != CELL_TEXT || cell->value.size > INTEGER_DIGITS + strlen("-."))
        return false;
    const char *text = cell->value.data, *first = text + (*text == '-'), *at = first;
    uint64_t integer = 0;
    for (; is_digit(*at); at++)
        integer = 10 * integer + (*at - '0');
    const char *point = *at == '.' ? at++ : NULL;
    for (; point && is_digit(*at); at++)
        integer = 10 * integer + (*at - '0');
    int64_t digits = at - first - (point != NULL), decimals = point ? at - point - 1 : 0;
    if (at != text + cell->value.size || digits == 0 || digits > INTEGER_DIGITS)
        return false;
    if (point && !point_is_decimal(table, decimals))
        return false;
    double magnitude = integer >> DBL_MANT_DIG ? divide_exactly(integer, (int)decimals)
                                               : (double)integer / powers[decimals];
    *value = first == text ? magnitude : -magnitude;
    return true;
}

bool table_number(bool *is_number, double *value, Table *table, Cell cell, Error *err)
{
    *is_number = false;
    if (cell.kind != CELL_TEXT)
        return true;
    Bytes text = cell_trimmed(cell);
    char mark = table->request->decimal == DECIMAL_COMMA ? ',' : '.';
    if (table->request->decimal != DECIMAL_AUTO && table->delimiter) {
        *is_number = parse(value, text, mark);
    } else if (!table->delimiter) { /* JSON and Parquet have numbers of their own. */
        *is_number = !memchr(text.data, ',', text.size) && parse(value, text, '.');
    } else if (table->decimal == DECIMAL_POINT && parse(value, text, '.')) {
        *is_number = true;
    } else if (has_two_readings(text)) {
        if (!settle_mark(&mark, table, text, err))
            return false;
        *is_number = parse(value, text, mark);
    } else {
        *is_number = parse(value, text, '.') || parse(value, text, ',');
    }
    return true;
}
