#include "cli/sweep/draw.h"

#include "base/config/numeral.h"
#include "base/os/extensions.h"
#include "base/portable_math.h"
#include "base/random.h"
#include "cli/show/output.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

static const Section *variant_named(const Field *list, const char *name)
{
    for (const Section *const *variant = list->variants; *variant; variant++)
        if (strcmp((*variant)->name, name) == 0)
            return *variant;
    return NULL;
}

static const Field *shorthand_of(const Section *section)
{
    return section && section->shorthand ? section_find(section, section->shorthand) : NULL;
}

/* The field that a number at "model.layers[0].conv.channels" is read by; NULL if there is none. */
static const Field *field_at(const char *key)
{
    ScratchArena arena = {0};
    const Section *section = &recipe_section;
    const Field *field = NULL;
    char *rest = arena_format(&arena, "%s", key);
    for (const char *step; (step = string_split(&rest, ".[]"));) {
        if (isdigit((unsigned char)*step) && section) {
            field = shorthand_of(section);
            section = NULL;
        } else if (isalpha((unsigned char)*step) && section) {
            field = section_find(section, step);
            section = field ? field->section : NULL;
        } else if (isalpha((unsigned char)*step)) {
            section = field && field->variants ? variant_named(field, step) : NULL;
            field = NULL;
        }
    }
    return section ? shorthand_of(section) : field;
}

static bool needs_whole_numbers(const SweepAxis *axis)
{
    const Field *field = field_at(axis->key);
    const char *unit = axis->interval.unit;
    if (*unit)
        return !strchr(unit, '%') && !strstr(unit, "epoch");
    return field && (field->type == &field_integer || field->type == &field_pair ||
                     field->type == &field_ordinals);
}

/* 0.3 / 0.1 is a little under 3. */
static const double rounding_slack = 1e-9;

static double first_multiple(const Interval *interval)
{
    return fmax(ceil(interval->low / interval->multiple_of - rounding_slack),
                interval->logarithmic ? 1 : -INFINITY);
}

static double last_multiple(const Interval *interval)
{
    return floor(interval->high / interval->multiple_of + rounding_slack);
}

bool draw_prepare(SweepAxis *axis, Error *err)
{
    Interval *interval = &axis->interval;
    if (axis->count)
        return true;
    if (interval->multiple_of == 0 && needs_whole_numbers(axis))
        interval->multiple_of = 1;
    return interval->multiple_of == 0 || first_multiple(interval) <= last_multiple(interval) ||
           position_refuse(err, axis->place, axis->key,
                           "the range holds no multiple of %g; widen it", interval->multiple_of);
}

static double between(double low, double high, bool logarithmic, double part)
{
    return logarithmic ? portable_exp(portable_log(low) * (1 - part) + portable_log(high) * part)
                       : low * (1 - part) + high * part;
}

static double draw_number(const Interval *interval, double part)
{
    enum { FEWEST_DIGITS = 3, MOST_DIGITS = 15 };
    double low = interval->low;
    double high = interval->high;
    if (interval->multiple_of > 0) {
        /* Half a step beyond each end gives the ends their whole share. */
        double multiple = between(first_multiple(interval) - 0.5, last_multiple(interval) + 0.5,
                                  interval->logarithmic, part);
        return round_to_digits(floor(multiple + 0.5) * interval->multiple_of, MOST_DIGITS);
    }
    /* Few enough digits to read and type, yet enough for a thousand values within the range. */
    double narrowness = fmax(fabs(low), fabs(high)) / (high - low);
    int digits = FEWEST_DIGITS;
    while (digits < MOST_DIGITS && portable_pow(10, digits - FEWEST_DIGITS) < narrowness)
        digits++;
    double value = round_to_digits(between(low, high, interval->logarithmic, part), digits);
    return fmin(fmax(value, low), high);
}

const Item *draw_value(Arena *arena, const SweepAxis *axis, int64_t seed, int draw)
{
    uint32_t word = random_words(seed, random_stream(PURPOSE_SAMPLING, 0), 0, draw,
                                 XXH32(axis->key, strlen(axis->key), 0))
                        .word[0];
    if (axis->count)
        return axis->values[random_below(word, axis->count)];
    ShortText number = numeral_text(draw_number(&axis->interval, random_unit(word)));
    Item *value = item_scalar(arena, arena_format(arena, "%s%s", number.text, axis->interval.unit));
    value->place = axis->place;
    return value;
}
