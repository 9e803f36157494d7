/* Decimal numbers as people write them: 0.5, .5, 5e-4, 10_000, 010 (which is ten). */
#pragma once

#include "base/shape.h"

/* The same grammar, as a JSON Schema pattern. */
#define NUMERAL_PATTERN \
    "[-+]?([0-9]+(_[0-9]+)*(\\.([0-9]+(_[0-9]+)*)?)?|\\.[0-9]+(_[0-9]+)*)([eE][-+]?[0-9]+)?"

enum { NUMERAL_MAX_LENGTH = 400 };

typedef struct Numeral {
    double value;
    bool in_range; /* a double holds it: it became neither infinite nor zero */
    bool whole;
    bool exact; /* it is whole, and `integer` holds it */
    int64_t integer;
} Numeral;

/* Reads the number that `text` starts with, and returns its length: 0 when there is none. */
size_t numeral_scan(Numeral *numeral, const char *text);

/* Whether all of `text` is a number. */
bool numeral_parse(Numeral *numeral, const char *text);

/* The fewest digits that read back as `value`, in a form that YAML 1.1 also takes as a number. */
ShortText numeral_text(double value);
