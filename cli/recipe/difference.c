#include "cli/recipe/difference.h"

#include <string.h>

/* These keys are result_neutral, as a resume checks their files by fingerprint, but other contents
 * give other weights. */
static const char *const content_keys =
    "data.train data.valid data.tokenizer data.field data.cache model.weights";

typedef struct Comparer {
    Arena *arena;
    int count; /* of the sets, and so of every array of items below; an item may be NULL */
    bool enters_lists;
    Differences found;
} Comparer;

static bool same_items(const Item *a, const Item *b, bool to_the_leaves)
{
    if (!a || !b || a->kind != b->kind || a->count != b->count)
        return a == b;
    for (int i = 0; i < a->count; i++)
        if ((a->kind == ITEM_MAP && strcmp(a->keys[i]->text, b->keys[i]->text) != 0) ||
            (to_the_leaves && !same_items(a->values[i], b->values[i], true)))
            return false;
    return a->kind != ITEM_SCALAR || strcmp(a->text, b->text) == 0;
}

static bool all_same(const Comparer *comparer, const Item **items, bool to_the_leaves)
{
    for (int i = 1; i < comparer->count; i++)
        if (!same_items(items[0], items[i], to_the_leaves))
            return false;
    return true;
}

/* A list of scalars, such as `betas`, reads best as a whole. */
static bool has_parts(const Item *item)
{
    for (int i = 0; i < item->count; i++)
        if (item->kind == ITEM_MAP || item->values[i]->kind == ITEM_MAP)
            return true;
    return false;
}

static void compare_values(Comparer *comparer, const char *path, const Item **items,
                           ResultEffect effect)
{
    Arena *arena = comparer->arena;
    if (all_same(comparer, items, true))
        return;
    if (!comparer->enters_lists || !all_same(comparer, items, false) || !has_parts(items[0])) {
        Difference found = {path, ARENA_NEW(arena, const char *, comparer->count), effect};
        for (int i = 0; i < comparer->count; i++)
            found.values[i] = items[i] ? item_line(arena, items[i]) : NULL;
        ARENA_APPEND(arena, comparer->found.keys, comparer->found.count, found);
        return;
    }
    const Item **parts = ARENA_NEW(arena, const Item *, comparer->count);
    for (int part = 0; part < items[0]->count; part++) {
        for (int i = 0; i < comparer->count; i++)
            parts[i] = items[i]->values[part];
        compare_values(comparer,
                       items[0]->kind == ITEM_MAP
                           ? key_path(arena, path, items[0]->keys[part]->text)
                           : arena_format(arena, "%s[%d]", path, part),
                       parts, effect);
    }
}

static void compare_sections(Comparer *comparer, const Section *section, const char *path,
                             const Item **maps, ResultEffect outer)
{
    const Item **items = ARENA_NEW(comparer->arena, const Item *, comparer->count);
    for (int f = 0; f < section->field_count; f++) {
        const Field *field = &section->fields[f];
        if (section_find(section, field->key) != field) /* declared for several choices */
            continue;
        const char *inner = key_path(comparer->arena, path, field->key);
        ResultEffect effect = outer;
        if (outer == EFFECT_DIRECT && field_is_result_neutral(field, maps[0]))
            effect = words_include(content_keys, inner) ? EFFECT_BY_CONTENT : EFFECT_NEUTRAL;
        bool all_maps = true;
        for (int i = 0; i < comparer->count; i++) {
            items[i] = item_find(maps[i], field->key);
            all_maps = all_maps && items[i] && items[i]->kind == ITEM_MAP;
        }
        if (field->section && all_maps)
            compare_sections(comparer, field->section, inner, items, effect);
        else
            compare_values(comparer, inner, items, effect);
    }
}

static Differences compare(Comparer comparer, const Section *section, const void *const *settings)
{
    const Item **maps = ARENA_NEW(comparer.arena, const Item *, comparer.count);
    for (int i = 0; i < comparer.count; i++)
        maps[i] = settings_write(settings[i], section, comparer.arena);
    compare_sections(&comparer, section, "", maps, EFFECT_DIRECT);
    return comparer.found;
}

Differences difference_list(Arena *arena, const Section *section, const void *const *settings,
                            int count)
{
    return compare((Comparer){arena, count, .enters_lists = true}, section, settings);
}

static const char *change_text(Arena *arena, const Difference *difference)
{
    const char *before = difference->values[0] ? difference->values[0] : "not set";
    const char *after = difference->values[1] ? difference->values[1] : "not set";
    return strspn(before, "[{") || strspn(after, "[{")
               ? arena_format(arena, "%s has changed", difference->key)
               : arena_format(arena, "%s was %s and is now %s", difference->key, before, after);
}

const char *difference_text(Arena *arena, const Section *section, const void *before,
                            const void *after)
{
    Differences found =
        compare((Comparer){arena, .count = 2}, section, (const void *[]){before, after});
    const char *text = NULL;
    for (int i = 0; i < found.count; i++) {
        if (found.keys[i].effect != EFFECT_DIRECT)
            continue;
        const char *change = change_text(arena, &found.keys[i]);
        text = text ? arena_format(arena, "%s, %s", text, change) : change;
    }
    return text;
}
