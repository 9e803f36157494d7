#include "cli/show/output.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

double round_to_digits(double value, int digits)
{
    return strtod(short_text("%.*g", digits, value).text, NULL);
}

double as_written(double value)
{
    return round_to_digits(value, JSON_DIGITS);
}

json_t *json_number(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}

/* The length of the UTF-8 character that `text` starts with, or 0. */
static size_t character_bytes(const char *text)
{
    for (size_t bytes = 1; bytes <= 4 && text[bytes - 1]; bytes++) {
        json_t *character = json_stringn(text, bytes);
        bool is_whole = character != NULL;
        json_decref(character);
        if (is_whole)
            return bytes;
    }
    return 0;
}

double json_number_at(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    return json_is_number(value) ? json_number_value(value) : NAN;
}

const char *json_text_at(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

json_t *json_text(const char *text)
{
    json_t *string = json_string(text);
    char *plain = string ? NULL : strdup(text);
    for (char *at = plain; at && *at; at += character_bytes(at))
        if (!character_bytes(at))
            *at = '?';
    string = plain ? json_string(plain) : string;
    free(plain);
    return string;
}

json_t *json_fingerprint(uint64_t fingerprint)
{
    return json_sprintf("%016" PRIx64, fingerprint);
}

bool json_is_fingerprint(const json_t *value, uint64_t fingerprint)
{
    const char *text = json_string_value(value);
    return text && strcmp(text, short_text("%016" PRIx64, fingerprint).text) == 0;
}

json_t *json_members(const JsonMember *members, int count)
{
    json_t *object = json_object();
    for (int i = 0; i < count; i++)
        if (members[i].value)
            json_object_set_new(object, members[i].key, members[i].value);
    return object;
}

void output_json(json_t *value)
{
    json_dumpf(value, stdout, JSON_INDENT(2) | JSON_NUMBERS);
    putchar('\n');
    json_decref(value);
}

void output_json_entry(json_t *entry, int64_t index)
{
    fputs(index ? ",\n" : "[\n", stdout);
    /* Nine digits give a float back exactly. */
    json_dumpf(entry, stdout, JSON_REAL_PRECISION(9));
    json_decref(entry);
}

void output_plain_text(const char *text)
{
    for (; *text; text++)
        putchar(iscntrl((unsigned char)*text) ? '?' : *text);
}

void csv_write_text(FILE *file, const char *text)
{
    fputc('"', file);
    if (*text && strchr("=+-@\t\r", *text))
        fputc('\'', file);
    for (; *text; text++) {
        if (*text == '"')
            fputc('"', file);
        fputc(*text, file);
    }
    fputc('"', file);
}

void output_csv_text(const char *text)
{
    csv_write_text(stdout, text);
}

void output_warnings(Warnings *warnings)
{
    for (int i = 0; i < warnings->count; i++)
        fprintf(stderr, "warning: %s\n", warnings->texts[i]);
    warnings->count = 0;
}

void output_notes(FILE *out, const Notes *notes)
{
    for (int i = 0; i < notes->count; i++)
        fprintf(out, "%-8s %s\n", notes->items[i].subject, notes->items[i].text);
}

ShortText rate_text(double rate)
{
    return rate < 100 ? short_text("%.3g", rate) : count_text(llround(rate));
}

ShortText flops_text(double flops)
{
    static const char *const prefixes[] = {"", "k", "M", "G", "T", "P", "E"};
    int prefix = 0;
    for (; flops >= 999.5 && prefix + 1 < COUNT_OF(prefixes); prefix++)
        flops /= 1000;
    return short_text("%.3g %sFLOP", flops, prefixes[prefix]);
}

ShortText clock_text(double seconds)
{
    long long whole = llround(seconds);
    if (whole < 3600)
        return short_text("%lld:%02lld", whole / 60, whole % 60);
    return short_text("%lld:%02lld:%02lld", whole / 3600, whole / 60 % 60, whole % 60);
}
