/* Finds unknown keys, and what was meant by them. */
#include "base/config/fields.h"

#include <ctype.h>
#include <string.h>

/* The section at which a check began, which is as far as a misplaced key is looked for. */
typedef struct KeyScope {
    const Section *section;
    const Item *map; /* what the recipe states of it; may be NULL */
    const char *path;
    Arena *arena;
    const char *unsuited; /* see Section.unsuited_keys */
} KeyScope;

/* The list ends with NULL. */
static const char *const *offered_keys(KeyScope scope)
{
    const char *const *all = section_keys(scope.arena, scope.section, scope.map);
    const char **names = ARENA_NEW(scope.arena, const char *, scope.section->field_count + 1);
    for (int count = 0; *all; all++)
        if (!words_include(scope.unsuited, key_path(scope.arena, scope.path, *all)))
            names[count++] = *all;
    return names;
}

static KeyScope scope_within(KeyScope scope, const Field *field)
{
    return (KeyScope){field->type == &field_section ? field->section : NULL,
                      item_find(scope.map, field->key),
                      key_path(scope.arena, scope.path, field->key), scope.arena, scope.unsuited};
}

static bool has_name(const char *const *names, const char *name)
{
    return words_find(names, name) >= 0;
}

/* A key that only ends another is something else: data.path is not model.drop_path. */
static bool is_meant(const char *nearest, const char *key, bool exact)
{
    const char *within = strstr(nearest, key);
    return exact ? strcmp(nearest, key) == 0 : !within || within == nearest;
}

/* The path of the first key in or under the section that is `key`, or, unless `exact`, near it. */
static const char *search(KeyScope scope, const char *key, bool exact)
{
    const char *const *names = offered_keys(scope);
    for (int i = 0; i < scope.section->field_count; i++) {
        const Field *field = &scope.section->fields[i];
        if (words_include(field->known_as, key) && has_name(names, field->key))
            return key_path(scope.arena, scope.path, field->key);
    }
    const char *nearest = nearest_word(key, names);
    const char *found = nearest && is_meant(nearest, key, exact) ? nearest : NULL;
    for (int i = 0; i < scope.section->field_count; i++) {
        const Field *field = &scope.section->fields[i];
        KeyScope inner = scope_within(scope, field);
        /* A section that matches may have a key that matches too, as `lr` has in `lr.base`. */
        bool looks =
            inner.section && has_name(names, field->key) && (!found || found == field->key);
        const char *deeper = looks ? search(inner, key, exact || found) : NULL;
        if (deeper)
            return deeper;
    }
    return found ? key_path(scope.arena, scope.path, found) : NULL;
}

/* "a.b.c" gives "a: {b: {c: ...}}". */
static const char *nested_form(Arena *arena, const char *key, int depth)
{
    const char *dot = strchr(key, '.');
    if (!dot || depth == DOCUMENT_MAX_DEPTH)
        return arena_format(arena, "%s: ...", key);
    return arena_format(arena, "%.*s: {%s}", (int)(dot - key), key,
                        nested_form(arena, dot + 1, depth + 1));
}

static bool is_in_capitals(const char *key)
{
    return *key && !key[strspn(key, "ABCDEFGHIJKLMNOPQRSTUVWXYZ_")];
}

static void suggest(Error *err, KeyScope top, KeyScope here, const char *key)
{
    if (top.section->unsuited_keys)
        top.unsuited = here.unsuited = top.section->unsuited_keys(top.arena, top.map);
    const Section *section = here.section;
    const char *const *names = offered_keys(here);
    if (!word_slip(key) && strchr(key, '.')) {
        error_append(err, "dots are for the command line: write \"%s\"",
                     nested_form(top.arena, key, 0));
        return;
    }
    if (is_in_capitals(key) && !search(top, key, false)) {
        error_append(err, "if it is an environment variable, set it before the command");
        return;
    }
    const char *elsewhere = NULL;
    for (int i = 0; i < section->field_count; i++)
        if (words_include(section->fields[i].known_as, key) &&
            has_name(names, section->fields[i].key))
            elsewhere = section->fields[i].key;
    if (!elsewhere)
        elsewhere = search(top, key, true);
    if (!elsewhere && !nearest_word(key, names))
        elsewhere = search(top, key, false);
    if (elsewhere && !word_slip(key))
        error_append(err, "did you mean %s? Here, expected %s", elsewhere,
                     words_joined(top.arena, names));
    else
        words_suggest(err, key, names);
}

static void explain_unknown(Error *err, KeyScope top, KeyScope here, int index)
{
    const Item *map = here.map;
    const char *key = map->keys[index]->text;
    const Item *before = index ? map->values[index - 1] : NULL;
    error_set(err, ERROR_INPUT, "unknown key %s", word_quoted(key).text);
    /* Within braces, `rate: 0,5` is a rate of 0 and a key "5". */
    if (before && before->kind == ITEM_SCALAR && isdigit((unsigned char)*key) &&
        !item_given(map->values[index])) {
        const char *joined = arena_format(top.arena, "%s,%s", before->text, key);
        const char *slip = word_slip(joined);
        if (slip) {
            error_set(err, ERROR_INPUT, "cannot read %s; %s", word_quoted(joined).text, slip);
            return;
        }
    }
    suggest(err, top, here, key);
}

static bool check(KeyScope top, KeyScope here, Error *err)
{
    const Item *map = here.map;
    for (int i = 0; map->kind == ITEM_MAP && i < map->count; i++) {
        const Field *field = section_find(here.section, map->keys[i]->text);
        if (!field) {
            explain_unknown(err, top, here, i);
            return item_fail(err, map->keys[i], here.path);
        }
        KeyScope inner = scope_within(here, field);
        if (inner.section && !check(top, inner, err))
            return false;
    }
    return true;
}

bool settings_check_keys(const Section *section, const Item *map, const char *path, Arena *arena,
                         Error *err)
{
    KeyScope top = {section, map, path, .arena = arena};
    return check(top, top, err);
}
