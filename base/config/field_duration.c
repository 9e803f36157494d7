/* Amounts with a unit: "5 epochs", "500 steps", "5%". */
#include "base/config/fields.h"
#include "base/config/numeral.h"

#include <string.h>

#define ZERO_PATTERN "[-+]?[0_.]+([eE][-+]?[0-9]+)?"

/* Past this, a double no longer holds every whole number. */
static const double LARGEST_AMOUNT = 0x1p53;

static const char *const unit_names[] = {
    [UNIT_STEPS] = "steps",   [UNIT_EPOCHS] = "epochs", [UNIT_SAMPLES] = "samples",
    [UNIT_TOKENS] = "tokens", [UNIT_PERCENT] = "%",     NULL};

static Unit unit_named(const char *name)
{
    size_t length = strlen(name);
    for (Unit unit = UNIT_STEPS; length && unit_names[unit]; unit++) {
        const char *plural = unit_names[unit];
        if (strncmp(name, plural, length) == 0 && length + 1 >= strlen(plural))
            return unit;
    }
    return UNIT_NONE;
}

static bool read_unit(Unit *unit, const char *name, double amount, const Item *item, Error *err)
{
    *unit = !*name && amount == 0 ? UNIT_STEPS : unit_named(name);
    if (*unit != UNIT_NONE)
        return true;
    if (!*name)
        return refuse(err, "%s alone is ambiguous; add a unit, as in \"%s epochs\" or \"%s steps\"",
                      item->text, item->text, item->text);
    return word_refuse(err, word_slip(item->text) ? item->text : name, unit_names + UNIT_STEPS,
                       "unknown unit in %s", word_quoted(item->text).text);
}

static bool read_duration(void *member, const Field *field, const Item *item, const char *path,
                          Arena *arena, Error *err)
{
    (void)arena;
    Duration *duration = member;
    if (field_is_word(field, item))
        return true;
    Numeral amount;
    size_t length = item->kind == ITEM_SCALAR ? numeral_scan(&amount, item->text) : 0;
    if (!length)
        return field_expected(err, field, item, path, "an amount with a unit (\"5 epochs\")");
    const char *name = item->text + length + strspn(item->text + length, " ");
    if (!read_unit(&duration->unit, name, amount.value, item, err))
        return item_fail(err, item, path);
    if (!field_check_range(field, amount.value, item, path, err))
        return false;
    if (amount.value < 0 || amount.value >= LARGEST_AMOUNT || !amount.in_range)
        return item_refuse(err, item, path,
                           "%s is out of range; it must be at least 0 and below 2^53", item->text);
    if (!amount.whole && duration->unit != UNIT_EPOCHS && duration->unit != UNIT_PERCENT)
        return item_refuse(err, item, path, "%s is not a whole number of %s", item->text,
                           unit_names[duration->unit]);
    duration->amount = amount.value;
    return true;
}

static Item *write_duration(const void *member, const Field *field, Arena *arena)
{
    const Duration *duration = member;
    if (duration->unit == UNIT_NONE)
        return field->word ? item_word(arena, field->word) : NULL;
    const char *name = unit_names[duration->unit];
    ShortText amount = numeral_text(duration->amount);
    if (duration->unit == UNIT_PERCENT)
        return item_scalar(arena, arena_format(arena, "%s%%", amount.text));
    int length = (int)strlen(name) - (duration->amount == 1);
    return item_scalar(arena, arena_format(arena, "%s %.*s", amount.text, length, name));
}

static json_t *duration_schema(const Field *field)
{
    json_t *schema =
        json_pack("{s:[s,s], s:s, s:i, s:i}", "type", "string", "integer", "pattern",
                  "^(" ZERO_PATTERN "|" NUMERAL_PATTERN " *((step|epoch|sample|token)s?|%))$",
                  "minimum", 0, "maximum", 0);
    return schema_or_word(schema, field);
}

const FieldType field_duration = {read_duration, write_duration, duration_schema,
                                  .noun = "amount with a unit"};
const FieldType field_durations =
    LIST_FIELD_TYPE(field_duration, Duration, "list of amounts with units");
