/* Numbers, JSON and warnings as every command shows them. */
#pragma once

#include "base/json.h"
#include "base/notes.h"
#include "base/shape.h"
#include "base/warnings.h"

/* 15 digits keep 0.922 from becoming 0.92200000000000004. */
enum { JSON_DIGITS = 15 };
#define JSON_NUMBERS JSON_REAL_PRECISION(JSON_DIGITS)

double round_to_digits(double value, int digits);
/* A number as it reads back from JSON that we wrote. */
double as_written(double value);

/* null for a NaN or an infinity, which JSON lacks. */
json_t *json_number(double value);

/* Bytes that are not UTF-8, as a path may hold, become question marks. */
json_t *json_text(const char *text);
json_t *json_texts(const char *const *texts, int count);

/* Sixteen hexadecimal digits. */
json_t *json_fingerprint(uint64_t fingerprint);
bool json_is_fingerprint(const json_t *value, uint64_t fingerprint);

/* An object, in this order. A NULL value leaves its key out. */
typedef struct JsonMember {
    const char *key;
    json_t *value;
} JsonMember;

json_t *json_members(const JsonMember *members, int count);

/* Prints to standard output, and frees the value. */
void output_json(json_t *value);

/* The same for entry `index` of a list that is printed as it grows. */
void output_json_entry(json_t *entry, int64_t index);

/* A user's text, to standard output. The first shows control characters as question marks. The
 * second is one quoted field, with an apostrophe before it if a spreadsheet would take it for a
 * formula. */
void output_plain_text(const char *text);
void output_csv_text(const char *text);
void csv_write_text(FILE *file, const char *text);

/* Prints to standard error, and forgets them. */
void output_warnings(Warnings *warnings);

/* A line for each, headed by its subject. */
void output_notes(FILE *out, const Notes *notes);

/* "joy; love", for one cell of a table. */
const char *list_text(Arena *arena, const char *const *texts, int64_t count);

/* A loss or a score: "0.3442", "1.547e-04" */
ShortText figure_text(double figure);
/* "0.512", "25.3", "6,019" */
ShortText rate_text(double rate);
/* "25.3 MFLOP" */
ShortText flops_text(double flops);
/* "0:42", "1:05:09" */
ShortText clock_text(double seconds);
