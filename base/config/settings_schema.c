/* JSON Schema for sections, and the pieces that the field types' schemas share. */
#include "base/config/fields.h"
#include "base/config/numeral.h"

#include <assert.h>

json_t *schema_plain_value(const char *text)
{
    Numeral numeral;
    bool truth;
    if (numeral_parse(&numeral, text))
        return numeral.exact ? json_integer(numeral.integer) : json_real(numeral.value);
    return word_boolean(&truth, text) ? json_boolean(truth) : json_string(text);
}

json_t *schema_words(const char *const *words)
{
    json_t *values = json_array();
    for (; *words; words++) {
        json_t *typed = schema_plain_value(*words);
        if (!json_is_string(typed))
            json_array_append_new(values, json_string(*words));
        json_array_append_new(values, typed);
    }
    return json_pack("{s:o}", "enum", values);
}

json_t *schema_or_word(json_t *schema, const Field *field)
{
    const char *const words[] = {field->word, NULL};
    return field->word ? json_pack("{s:[o,o]}", "anyOf", schema, schema_words(words)) : schema;
}

static json_t *json_of(const Item *item, const Field *field)
{
    if (item->kind == ITEM_NULL)
        return json_null();
    if (item->kind == ITEM_SCALAR)
        return item->quotes || field_is_word(field, item) || field->type == &field_choice
                   ? json_string(item->text)
                   : schema_plain_value(item->text);
    json_t *json = item->kind == ITEM_LIST ? json_array() : json_object();
    for (int i = 0; i < item->count; i++) {
        if (item->kind == ITEM_LIST)
            json_array_append_new(json, json_of(item->values[i], field));
        else
            json_object_set_new(json, item->keys[i]->text, json_of(item->values[i], field));
    }
    return json;
}

static json_t *default_of(const Field *field)
{
    if (!field->default_text)
        return NULL;
    ScratchArena scratch = {0};
    Item *item;
    Error err;
    bool parsed =
        document_parse_value(&item, &scratch, field->default_text, (SourcePosition){0}, "", &err);
    assert(parsed);
    return json_of(item, field);
}

static json_t *property_schema(const Field *field)
{
    const char *help = !field->help && field->section ? field->section->help : field->help;
    return json_pack("{s:s*, s:o*, s:[o, {s:s}]}", "description", help, "default",
                     default_of(field), "anyOf", field->type->schema(field), "type", "null");
}

json_t *settings_schema(const Section *section)
{
    json_t *properties = json_object();
    for (int i = 0; i < section->field_count; i++) {
        const Field *field = &section->fields[i];
        json_t *earlier = json_object_get(properties, field->key);
        if (earlier)
            json_array_append_new(json_object_get(earlier, "anyOf"), field->type->schema(field));
        else
            json_object_set_new(properties, field->key, property_schema(field));
    }
    json_t *map = json_pack("{s:s, s:o, s:b}", "type", "object", "properties", properties,
                            "additionalProperties", false);
    if (!section->shorthand)
        return map;
    const Field *field = section_find(section, section->shorthand);
    return json_pack("{s:[o, {s:{s:s}, s:[o]}]}", "anyOf", map, "not", "type", "object", "allOf",
                     field->type->schema(field));
}
