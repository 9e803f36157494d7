/* The JSON Schema of a recipe: its keys, and the rules that only a complete recipe must meet. */
#include "cli/help/catalog.h"
#include "cli/help/reference.h"
#include "cli/recipe/recipe.h"
#include "model/settings.h"

static json_t *rules_of(const Section *section);

/* What must hold of the map where the field applies. */
static json_t *field_rule(const Field *field)
{
    json_t *rule = json_object();
    json_auto_t *value = field->type == &field_section ? rules_of(field->section) : json_object();
    if (field->required) {
        json_object_set_new(rule, "required", json_pack("[s]", field->key));
        json_object_set_new(value, "not", json_pack("{s:s}", "type", "null"));
    }
    if (json_object_size(value))
        json_object_set_new(rule, "properties", json_pack("{s:O}", field->key, value));
    return rule;
}

/* Matches a map whose first field has one of the choices under which the section has the key. */
static json_t *only_condition(const Section *section, const char *key)
{
    const Field *first = section->fields;
    json_t *admitted = json_array();
    for (const char *const *choice = first->choices; *choice; choice++)
        if (section_find_for(section, key, *choice))
            json_array_append_new(admitted, json_string(*choice));
    bool by_default = first->default_text && section_find_for(section, key, first->default_text);
    if (by_default)
        json_array_append_new(admitted, json_null());
    return json_pack("{s:{s:{s:o}}, s:o*}", "properties", first->key, "enum", admitted, "required",
                     by_default ? NULL : json_pack("[s]", first->key));
}

/* Matches a map that gives the key a value. */
static json_t *given(const char *key)
{
    return json_pack("{s:[s], s:{s:{s:{s:s}}}}", "required", key, "properties", key, "not", "type",
                     "null");
}

/* Takes both over. */
static json_t *unless(json_t *condition, json_t *rules)
{
    return json_pack("{s:o, s:o}", "if", condition, "else", rules);
}

/* Which keys apply then depends on a file that the schema cannot see. */
static json_t *weights_bring_type(void)
{
    return json_pack("{s:[o], s:{s:[o, o]}}", "allOf", given("weights"), "not", "anyOf",
                     given("type"), given("layers"));
}

static json_t *rules_of(const Section *section)
{
    json_auto_t *rules = json_array();
    for (int i = 0; i < section->field_count; i++) {
        const Field *field = &section->fields[i];
        json_auto_t *rule = field_rule(field);
        if (field->only)
            rule =
                json_pack("{s:o, s:o, s:{s:{s:{s:s}}}}", "if", only_condition(section, field->key),
                          "then", rule, "else", "properties", field->key, "type", "null");
        if (json_object_size(rule))
            json_array_append(rules, rule);
    }
    json_t *schema = json_array_size(rules) ? json_pack("{s:O}", "allOf", rules) : json_object();
    return section == &model_section ? unless(weights_bring_type(), schema) : schema;
}

/* A list is replaced whole, so a variant is complete even in a recipe that extends another. */
static json_t *variant_definition(const Section *section)
{
    json_t *schema = json_pack("{s:s*, s:[o, {s:s}]}", "description", section->help, "anyOf",
                               settings_schema(section), "type", "null");
    json_object_update_new(schema, rules_of(section));
    return schema;
}

json_t *reference_schema(const Section *recipe)
{
    ScopedCatalog catalog = catalog_new(recipe);
    json_t *definitions = json_object();
    for (int i = 0; i < catalog.count; i++) {
        const Table *table = &catalog.tables[i];
        if (table->list)
            json_object_set_new(definitions, table->path, variant_definition(table->section));
    }
    json_t *schema =
        json_pack("{s:s, s:s, s:s*}", "$schema", "https://json-schema.org/draft/2020-12/schema",
                  "title", "Lockstep recipe", "description", recipe->help);
    json_object_update_new(schema, settings_schema(catalog.tables[0].section));
    /* A base recipe or a sweep may supply any key, or change a choice. */
    json_t *is_partial =
        json_pack("{s:[o, o]}", "anyOf", given(recipe_extends.key), given(SWEEP_KEY));
    json_object_update_new(schema, unless(is_partial, rules_of(recipe)));
    json_object_set_new(schema, "$defs", definitions);
    return schema;
}
