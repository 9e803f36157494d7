#include "cli/show/output.h"

#include "data/text/utf8.h"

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

json_t *json_text(const char *text)
{
    ScratchArena arena = {0};
    return json_string(utf8_mend(arena_format(&arena, "%s", text)));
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

const char *list_text(Arena *arena, const char *const *texts, int64_t count)
{
    size_t bytes = 1;
    for (int64_t i = 0; i < count; i++)
        bytes += strlen("; ") + strlen(texts[i]);
    char *text = arena_allocate(arena, bytes);
    char *end = text;
    for (int64_t i = 0; i < count; i++)
        end = stpcpy(stpcpy(end, i ? "; " : ""), texts[i]);
    return text;
}

ShortText figure_text(double figure)
{
    bool is_moderate = figure == 0 || (fabs(figure) >= 1e-3 && fabs(figure) < 1e6);
    return short_text(is_moderate ? "%.4f" : "%.3e", figure);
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

json_t *json_texts(const char *const *texts, int count)
{
    json_t *list = json_array();
    for (int i = 0; i < count; i++)
        json_array_append_new(list, json_text(texts[i]));
    return list;
}
