/* Whole numbers, numbers, booleans and choices. */
#include "base/config/fields.h"
#include "base/config/numeral.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

bool field_is_word(const Field *field, const Item *item)
{
    return field->word && item->kind == ITEM_SCALAR && strcmp(item->text, field->word) == 0;
}

void field_mismatch(Error *err, const Field *field, const Item *item, const char *path,
                    const char *wanted)
{
    ScratchArena scratch = {0};
    item_mismatch(err, item, path,
                  field->word ? arena_format(&scratch, "%s or %s", wanted, field->word) : wanted);
}

Item *item_word(Arena *arena, const char *word)
{
    bool unused;
    Item *item = item_scalar(arena, word);
    item->quotes = word_boolean(&unused, word) ? QUOTES_DOUBLE : QUOTES_NONE;
    return item;
}

ShortText field_range(const Field *field)
{
    static const char *const lower[] = {[CLOSED] = "at least", [OPEN] = "above"};
    static const char *const upper[] = {[CLOSED] = "at most", [OPEN] = "below"};
    ShortText range = {""};
    int length = 0;
    if (field->min.kind != UNBOUNDED)
        length = snprintf(range.text, sizeof range.text, "%s %.30s", lower[field->min.kind],
                          numeral_text(field->min.value).text);
    if (field->max.kind != UNBOUNDED)
        snprintf(range.text + length, sizeof range.text - length, "%s%s %.30s",
                 length ? " and " : "", upper[field->max.kind],
                 numeral_text(field->max.value).text);
    return range;
}

/* `margin` is how far the value lies on the allowed side. */
static bool within(Bound bound, double margin)
{
    return bound.kind == UNBOUNDED || margin > 0 || (margin == 0 && bound.kind == CLOSED);
}

bool field_check_range(const Field *field, double value, const Item *item, const char *path,
                       Error *err)
{
    if (within(field->min, value - field->min.value) &&
        within(field->max, field->max.value - value))
        return true;
    return item_refuse(err, item, path, "%s is out of range; it must be %s%s%s", item->text,
                       field_range(field).text, field->word ? ", or " : "",
                       field->word ? field->word : "");
}

static bool read_integer(void *member, const Field *field, const Item *item, const char *path,
                         Arena *arena, Error *err)
{
    (void)arena;
    Numeral numeral;
    if (field_is_word(field, item)) {
        *(int64_t *)member = SETTING_KEYWORD;
        return true;
    }
    if (item->kind != ITEM_SCALAR || !numeral_parse(&numeral, item->text) || !numeral.whole)
        return field_expected(err, field, item, path, "a whole number");
    if (!field_check_range(field, numeral.value, item, path, err))
        return false;
    if (!numeral.exact)
        return item_refuse(err, item, path, "%s is past the limit of %" PRId64, item->text,
                           numeral.value < 0 ? INT64_MIN : INT64_MAX);
    *(int64_t *)member = numeral.integer;
    return true;
}

static Item *write_integer(const void *member, const Field *field, Arena *arena)
{
    int64_t value = *(const int64_t *)member;
    if (field->word && value == SETTING_KEYWORD)
        return item_word(arena, field->word);
    return item_scalar(arena, arena_format(arena, "%" PRId64, value));
}

static bool read_number(void *member, const Field *field, const Item *item, const char *path,
                        Arena *arena, Error *err)
{
    (void)arena;
    Numeral numeral;
    if (field_is_word(field, item)) {
        *(double *)member = SETTING_KEYWORD;
        return true;
    }
    if (item->kind != ITEM_SCALAR || !numeral_parse(&numeral, item->text))
        return field_expected(err, field, item, path, "a number");
    if (!numeral.in_range)
        return item_refuse(err, item, path, "%s is too %s for a 64-bit float", item->text,
                           numeral.value == 0 ? "small" : "large");
    *(double *)member = numeral.value;
    return field_check_range(field, numeral.value, item, path, err);
}

static Item *write_number(const void *member, const Field *field, Arena *arena)
{
    double value = *(const double *)member;
    if (field->word && value == SETTING_KEYWORD)
        return item_word(arena, field->word);
    return item_scalar(arena, numeral_text(value).text);
}

static void describe_bound(json_t *schema, Bound bound, const char *closed, const char *open)
{
    if (bound.kind != UNBOUNDED)
        json_object_set_new(schema, bound.kind == CLOSED ? closed : open,
                            schema_plain_value(numeral_text(bound.value).text));
}

/* A string may spell a number: YAML 1.1 readers see 5e-4 as one. */
static json_t *numeric_schema(const Field *field, const char *type)
{
    json_t *schema =
        json_pack("{s:[s,s], s:s}", "type", type, "string", "pattern", "^" NUMERAL_PATTERN "$");
    describe_bound(schema, field->min, "minimum", "exclusiveMinimum");
    describe_bound(schema, field->max, "maximum", "exclusiveMaximum");
    return schema_or_word(schema, field);
}

static json_t *integer_schema(const Field *field)
{
    return numeric_schema(field, "integer");
}

static json_t *number_schema(const Field *field)
{
    return numeric_schema(field, "number");
}

static bool read_boolean(void *member, const Field *field, const Item *item, const char *path,
                         Arena *arena, Error *err)
{
    (void)arena;
    return (item->kind == ITEM_SCALAR && word_boolean(member, item->text)) ||
           field_expected(err, field, item, path, "true or false");
}

static Item *write_boolean(const void *member, const Field *field, Arena *arena)
{
    (void)field;
    return item_scalar(arena, *(const bool *)member ? "true" : "false");
}

static json_t *boolean_schema(const Field *field)
{
    (void)field;
    return json_pack("{s:[s,s], s:s}", "type", "boolean", "string", "pattern",
                     "^([Tt][Rr][Uu][Ee]|[Ff][Aa][Ll][Ss][Ee]|[Yy][Ee][Ss]|[Nn][Oo]|[Oo][Nn]|"
                     "[Oo][Ff][Ff])$");
}

static bool read_choice(void *member, const Field *field, const Item *item, const char *path,
                        Arena *arena, Error *err)
{
    if (item->kind != ITEM_SCALAR)
        return item_expected(err, item, path, words_joined(arena, field->choices));
    int index = words_find(field->choices, item->text);
    if (index >= 0) {
        *(Choice *)member = index;
        return true;
    }
    error_set(err, ERROR_INPUT, "unknown choice %s", word_quoted(item->text).text);
    words_suggest(err, item->text, field->choices);
    return item_fail(err, item, path);
}

static Item *write_choice(const void *member, const Field *field, Arena *arena)
{
    return item_word(arena, field->choices[*(const Choice *)member]);
}

static json_t *choice_schema(const Field *field)
{
    return schema_words(field->choices);
}

const FieldType field_integer = {read_integer, write_integer, integer_schema,
                                 .noun = "whole number"};
const FieldType field_number = {read_number, write_number, number_schema, .noun = "number"};
const FieldType field_boolean = {read_boolean, write_boolean, boolean_schema,
                                 .noun = "true or false"};
const FieldType field_choice = {read_choice, write_choice, choice_schema, .noun = "choice"};
