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
    error_set(err, ERROR_INPUT, "unknown unit in %s", word_quoted(item->text).text);
    words_suggest(err, word_slip(item->text) ? item->text : name, unit_names + UNIT_STEPS);
    return false;
}

static bool read_span(void *member, const Field *field, const Item *item, const char *path,
                      Arena *arena, Error *err)
{
    (void)arena;
    Duration *span = member;
    if (field_is_word(field, item))
        return true;
    Numeral amount;
    size_t length = item->kind == ITEM_SCALAR ? numeral_scan(&amount, item->text) : 0;
    if (!length)
        return field_expected(err, field, item, path, "an amount with a unit (\"5 epochs\")");
    const char *name = item->text + length + strspn(item->text + length, " ");
    if (!read_unit(&span->unit, name, amount.value, item, err)) {
        item_locate(err, item, path);
        return false;
    }
    if (!field_check_range(field, amount.value, item, path, err))
        return false;
    if (amount.value < 0 || amount.value >= LARGEST_AMOUNT || !amount.in_range)
        return item_refuse(err, item, path,
                           "%s is out of range; it must be at least 0 and below 2^53", item->text);
    if (!amount.whole && span->unit != UNIT_EPOCHS && span->unit != UNIT_PERCENT)
        return item_refuse(err, item, path, "%s is not a whole number of %s", item->text,
                           unit_names[span->unit]);
    span->amount = amount.value;
    return true;
}

static Item *write_span(const void *member, const Field *field, Arena *arena)
{
    const Duration *span = member;
    if (span->unit == UNIT_NONE)
        return field->word ? item_word(arena, field->word) : NULL;
    const char *name = unit_names[span->unit];
    ShortText amount = numeral_text(span->amount);
    if (span->unit == UNIT_PERCENT)
        return item_scalar(arena, arena_format(arena, "%s%%", amount.text));
    int length = (int)strlen(name) - (span->amount == 1);
    return item_scalar(arena, arena_format(arena, "%s %.*s", amount.text, length, name));
}

static json_t *span_schema(const Field *field)
{
    json_t *schema =
        json_pack("{s:[s,s], s:s, s:i, s:i}", "type", "string", "integer", "pattern",
                  "^(" ZERO_PATTERN "|" NUMERAL_PATTERN " *((step|epoch|sample|token)s?|%))$",
                  "minimum", 0, "maximum", 0);
    return schema_or_word(schema, field);
}

static bool read_spans(void *member, const Field *field, const Item *item, const char *path,
                       Arena *arena, Error *err)
{
    Durations *spans = member;
    if (field_is_word(field, item))
        return true;
    spans->values = field_read_list(&spans->count, &field_duration, sizeof(Duration), field, item,
                                    path, arena, err);
    return spans->values;
}

static Item *write_spans(const void *member, const Field *field, Arena *arena)
{
    const Durations *spans = member;
    return field_write_list(spans->values, spans->count, &field_duration, sizeof(Duration), field,
                            arena);
}

static json_t *spans_schema(const Field *field)
{
    return field_list_schema(&field_duration, field);
}

const FieldType field_duration = {read_span, write_span, span_schema, "amount with a unit"};
const FieldType field_durations = {read_spans, write_spans, spans_schema,
                                   "list of amounts with units"};
