/* Lists of named alternatives, such as layers: `relu`, `conv: {channels: 8}`. */
#include "base/config/fields.h"

#include <string.h>

const char *const *field_variant_names(Arena *arena, const Field *field)
{
    const char **names = NULL;
    int count = 0;
    for (const Section *const *section = field->variants; *section; section++)
        ARENA_APPEND(arena, names, count, (*section)->name);
    ARENA_APPEND(arena, names, count, NULL);
    return names;
}

static const Section *find_variant(const Field *field, const Item *name, const char *path,
                                   Arena *arena, Error *err)
{
    for (const Section *const *section = field->variants; *section; section++)
        if (strcmp(name->text, (*section)->name) == 0)
            return *section;
    error_set(err, ERROR_INPUT, "unknown name %s", word_quoted(name->text).text);
    words_suggest(err, name->text, field_variant_names(arena, field));
    item_locate(err, name, path);
    return NULL;
}

static bool read_variant(void *member, const Field *field, const Item *item, const char *path,
                         Arena *arena, Error *err)
{
    bool bare = item->kind == ITEM_SCALAR;
    if (!bare && (item->kind != ITEM_MAP || item->count == 0))
        return item_expected(err, item, path, "a name, or \"name: {settings}\"");
    const Item *name = bare ? item : item->keys[0];
    const Section *section = find_variant(field, name, path, arena, err);
    if (!section)
        return false;
    if (item->count > 1)
        return item_refuse(err, item->keys[1], path,
                           "%s stands beside %s; indent a setting under its name, and start each "
                           "new entry with \"- \"",
                           word_quoted(item->keys[1]->text).text, section->name);
    Item *nothing = item_new(arena, ITEM_NULL);
    nothing->place = name->place;
    Variant *variant = member;
    variant->section = section;
    variant->settings = arena_allocate(arena, larger((int64_t)section->size, sizeof(Origin)));
    return settings_read(variant->settings, section, bare ? nothing : item->values[0],
                         key_path(arena, path, section->name), arena, err);
}

static Item *write_variant(const void *member, const Field *field, Arena *arena)
{
    (void)field;
    const Variant *variant = member;
    Item *settings = settings_write(variant->settings, variant->section, arena);
    if (settings->count == 0)
        return item_word(arena, variant->section->name);
    Item *map = item_new(arena, ITEM_MAP);
    item_put(arena, map, variant->section->name, settings);
    return map;
}

static bool needs_settings(const Section *section)
{
    for (int i = 0; i < section->field_count; i++)
        if (section->fields[i].required && !section->fields[i].only)
            return true;
    return false;
}

static json_t *variant_schema(const Field *field)
{
    json_t *bare_names = json_array();
    json_t *properties = json_object();
    for (const Section *const *section = field->variants; *section; section++) {
        const char *name = (*section)->name;
        json_t *settings = json_pack("{s:s+}", "$ref", "#/$defs/", name);
        if (needs_settings(*section))
            json_object_set_new(settings, "not", json_pack("{s:s}", "type", "null"));
        else
            json_array_append_new(bare_names, json_string(name));
        json_object_set_new(properties, name, settings);
    }
    return json_pack("{s:[{s:o}, {s:s, s:o, s:b, s:i, s:i}]}", "anyOf", "enum", bare_names, "type",
                     "object", "properties", properties, "additionalProperties", false,
                     "minProperties", 1, "maxProperties", 1);
}

static const FieldType field_variant = {read_variant, write_variant, variant_schema, .noun = NULL};

const FieldType field_variants = LIST_FIELD_TYPE(field_variant, Variant, "list");
