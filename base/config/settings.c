/* Walks a section's table, from a map to the struct and back. */
#include "base/config/fields.h"

#include <string.h>

const Field *section_find(const Section *section, const char *key)
{
    for (int i = 0; i < section->field_count; i++)
        if (strcmp(section->fields[i].key, key) == 0)
            return &section->fields[i];
    return NULL;
}

bool field_applies(const Field *field, const char *choice)
{
    return !field->only || words_include(field->only, choice);
}

const Field *section_find_for(const Section *section, const char *key, const char *choice)
{
    for (int i = 0; i < section->field_count; i++)
        if (strcmp(section->fields[i].key, key) == 0 && field_applies(&section->fields[i], choice))
            return &section->fields[i];
    return NULL;
}

bool field_is_result_neutral(const Field *field, const Item *map)
{
    return field->result_neutral &&
           !(field->neutral_unless && item_find(map, field->neutral_unless));
}

const char *section_choices_text(Arena *arena, const Section *section, const char *key)
{
    const char **admitted = NULL;
    int count = 0;
    for (const char *const *name = section->fields->choices; *name; name++)
        if (section_find_for(section, key, *name))
            ARENA_APPEND(arena, admitted, count, *name);
    ARENA_APPEND(arena, admitted, count, NULL);
    return words_joined(arena, admitted);
}

static const char *first_choice(const void *settings, const Section *section)
{
    const Field *first = section->fields;
    return first->choices[*(const Choice *)((const char *)settings + first->offset)];
}

static bool applies(const void *settings, const Section *section, const Field *field)
{
    if (field->only && !field_applies(field, first_choice(settings, section)))
        return false;
    return !section->unmet_need || !section->unmet_need(settings, field);
}

static const Item *stated_map(const Origin *origin)
{
    return origin->stated ? origin->item : NULL;
}

bool settings_given(const Origin *origin, const char *key)
{
    return item_given(item_find(stated_map(origin), key));
}

void settings_locate(Error *err, const Origin *origin, const char *key)
{
    ScratchArena scratch = {0};
    const char *path = origin->path ? origin->path : "";
    const Item *item =
        key && settings_given(origin, key) ? item_find(origin->item, key) : origin->item;
    item_locate(err, item, key ? key_path(&scratch, path, key) : path);
}

/* A key that does not apply may remain from before a later layer changed the choice. */
static bool check_left_over(const void *settings, const Section *section, const Field *field,
                            Arena *arena, Error *err)
{
    const Origin *origin = settings;
    const Field *first = section->fields;
    if (!settings_given(origin, field->key))
        return true;
    const Field *admitted = section_find_for(section, field->key, first_choice(settings, section));
    if (admitted && admitted != field)
        return true;
    const Item *key = item_find_key(origin->item, field->key);
    const Item *choice = item_find(origin->item, first->key);
    if (choice && choice->place.layer > key->place.layer)
        return true;
    if (admitted)
        return item_refuse(err, key, key_path(arena, origin->path, field->key),
                           "applies only with %s; remove this key",
                           section->unmet_need(settings, field));
    return item_refuse(err, key, key_path(arena, origin->path, field->key),
                       "applies only when %s is %s, and it is %s%s",
                       key_path(arena, origin->path, first->key),
                       section_choices_text(arena, section, field->key),
                       first_choice(settings, section), item_given(choice) ? "" : " by default");
}

static bool refuse_missing(const Origin *origin, const Field *field, Arena *arena, Error *err)
{
    error_set(err, ERROR_INPUT, "this key is required");
    if (field->choices)
        error_append(err, "expected %s", words_joined(arena, field->choices));
    else if (field->help)
        error_set(err, ERROR_INPUT, "%s. %s", err->message, field->help);
    return settings_fail(err, origin, field->key);
}

static bool read_fields(void *settings, const Section *section, bool wanted, Arena *arena,
                        Error *err);

/* `wanted` is false within an optional section that was not given, where nothing is required. */
static bool read_field(void *settings, const Section *section, const Field *field, bool wanted,
                       Arena *arena, Error *err)
{
    const Origin *origin = settings;
    void *member = (char *)settings + field->offset;
    const char *path = key_path(arena, origin->path, field->key);
    bool nested = field->type == &field_section;
    if (nested)
        *(Origin *)member = (Origin){.item = origin->item, .path = path};
    if (!applies(settings, section, field))
        return check_left_over(settings, section, field, arena, err);

    Item *item = item_find(stated_map(origin), field->key);
    if (!item_given(item) && field->default_text) {
        SourcePosition place = origin->item ? origin->item->place : (SourcePosition){0};
        if (!document_parse_value(&item, arena, field->default_text, place, path, err))
            return false;
    }
    if (item_given(item))
        return field->type->read(member, field, item, path, arena, err);
    bool missing = wanted && field->required;
    if (nested && !read_fields(member, field->section, missing, arena, err))
        return false;
    return !missing || refuse_missing(origin, field, arena, err);
}

static bool read_fields(void *settings, const Section *section, bool wanted, Arena *arena,
                        Error *err)
{
    for (int i = 0; i < section->field_count; i++)
        if (!read_field(settings, section, &section->fields[i], wanted, arena, err))
            return false;
    return true;
}

/* A map that states the section's shorthand under its key, where the item has one. */
static const Item *spell_out(const Section *section, const Item *item, Arena *arena)
{
    bool is_map = item->kind == ITEM_MAP;
    const Item *brief = is_map ? item->beneath : item;
    if (!section->shorthand || !brief || item_find(item, section->shorthand))
        return item;
    Item *map = item_new(arena, ITEM_MAP);
    map->place = item->place;
    item_put(arena, map, section->shorthand, arena_copy(arena, brief, sizeof *brief));
    for (int i = 0; is_map && i < item->count; i++)
        item_put_entry(arena, map, item->keys[i], item->values[i]);
    return map;
}

const void *settings_read_choices(Arena *arena, const Section *section, const Item *map)
{
    Error ignored;
    if (!section->field_count || !section->fields->choices)
        return NULL;
    if (map)
        map = spell_out(section, map, arena);
    Origin *settings = arena_allocate(arena, section->size);
    *settings = (Origin){map, "", map && map->kind == ITEM_MAP};
    if (!read_field(settings, section, section->fields, true, arena, &ignored))
        return NULL;
    for (int i = 1; section->unmet_need && i < section->field_count; i++)
        if (section->fields[i].type == &field_section || section->fields[i].type == &field_integer)
            read_field(settings, section, &section->fields[i], false, arena, &ignored);
    return settings;
}

const char *const *section_keys(Arena *arena, const Section *section, const Item *map)
{
    const void *settings = settings_read_choices(arena, section, map);
    const char **names = ARENA_NEW(arena, const char *, section->field_count + 1);
    for (int i = 0, count = 0; i < section->field_count; i++) {
        const Field *field = &section->fields[i];
        if ((!settings || applies(settings, section, field)) && words_find(names, field->key) < 0)
            names[count++] = field->key;
    }
    return names;
}

/* A section's first key is its main one: lr=0.1 means lr.base=0.1. */
static bool refuse_bare_value(void *settings, const Section *section, const Item *item,
                              const char *path, Arena *arena, Error *err)
{
    const Field *first = section->fields;
    const char *meant = key_path(arena, path, first->key);
    bool fits = item->kind == ITEM_SCALAR && first->known_as &&
                first->type->read((char *)settings + first->offset, first, item, meant, arena, err);
    const char *keys = words_joined(arena, section_keys(arena, section, NULL));
    (void)item_expected(err, item, path, arena_format(arena, "a map with %s", keys));
    if (fits)
        error_append(err, "did you mean %s?", meant);
    return false;
}

bool settings_read(void *settings, const Section *section, const Item *item, const char *path,
                   Arena *arena, Error *err)
{
    bool stated = item_given(item);
    if (stated)
        item = spell_out(section, item, arena);
    if (stated && section->field_count == 0 && (item->kind != ITEM_MAP || item->count))
        return item_expected(err, item, path, "no settings");
    if (stated && item->kind != ITEM_MAP)
        return refuse_bare_value(settings, section, item, path, arena, err);
    memset(settings, 0, section->size);
    *(Origin *)settings = (Origin){item, path, stated};
    return (!stated || settings_check_keys(section, item, path, arena, err)) &&
           read_fields(settings, section, true, arena, err);
}

static bool is_zeroed(const void *settings, const Field *field)
{
    const char *bytes = (const char *)settings + field->offset;
    for (size_t i = 0; i < field->size; i++)
        if (bytes[i])
            return false;
    return true;
}

Item *settings_write(const void *settings, const Section *section, Arena *arena)
{
    Item *map = item_new(arena, ITEM_MAP);
    for (int i = 0; i < section->field_count; i++) {
        const Field *field = &section->fields[i];
        if (!applies(settings, section, field) ||
            (!field->default_text && !field->required && is_zeroed(settings, field)))
            continue;
        Item *value = field->type->write((const char *)settings + field->offset, field, arena);
        if (value)
            item_put(arena, map, field->key, value);
    }
    return map;
}

static bool read_section(void *member, const Field *field, const Item *item, const char *path,
                         Arena *arena, Error *err)
{
    return settings_read(member, field->section, item, path, arena, err);
}

static bool lacks_required(const void *settings, const Section *section)
{
    for (int i = 0; i < section->field_count; i++) {
        const Field *field = &section->fields[i];
        if (field->required && applies(settings, section, field) && is_zeroed(settings, field))
            return true;
    }
    return false;
}

static Item *write_section(const void *member, const Field *field, Arena *arena)
{
    const Section *section = field->section;
    bool optional = !((const Origin *)member)->stated && !field->required;
    if (optional && lacks_required(member, section))
        return NULL;
    Item *map = settings_write(member, section, arena);
    if (optional && map->count == 0)
        return NULL;
    /* A choice keeps its key, so that a recipe that extends this one can merge into the section. */
    Item *alone = section->shorthand && map->count == 1 ? item_find(map, section->shorthand) : NULL;
    bool brief =
        alone && alone->kind != ITEM_MAP && !section_find(section, section->shorthand)->choices;
    return brief ? alone : map;
}

static json_t *section_schema(const Field *field)
{
    return settings_schema(field->section);
}

const FieldType field_section = {read_section, write_section, section_schema, .noun = "section"};
