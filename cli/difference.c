#include "cli/difference.h"

#include <string.h>

typedef struct Comparer {
    Arena *arena;
    const char *text;
} Comparer;

static bool is_map(const Item *item)
{
    return item && item->kind == ITEM_MAP;
}

/* NULL for a list or a map. */
static const char *scalar_text(const Item *item)
{
    return !item ? "not set" : item->kind == ITEM_SCALAR ? item->text : NULL;
}

static void compare_values(Comparer *comparer, const char *path, const Item *before,
                           const Item *after)
{
    Arena *arena = comparer->arena;
    if (before && after ? !strcmp(document_write(arena, before), document_write(arena, after))
                        : before == after)
        return;
    const char *change = scalar_text(before) && scalar_text(after)
                             ? arena_format(arena, "%s was %s and is now %s", path,
                                            scalar_text(before), scalar_text(after))
                             : arena_format(arena, "%s has changed", path);
    comparer->text =
        comparer->text ? arena_format(arena, "%s, %s", comparer->text, change) : change;
}

static void compare_sections(Comparer *comparer, const Section *section, const char *path,
                             const Item *before, const Item *after)
{
    for (int i = 0; i < section->field_count; i++) {
        const Field *field = &section->fields[i];
        if (field->incidental)
            continue;
        const char *inner = key_path(comparer->arena, path, field->key);
        const Item *earlier = item_find(before, field->key);
        const Item *later = item_find(after, field->key);
        if (field->section && is_map(earlier) && is_map(later))
            compare_sections(comparer, field->section, inner, earlier, later);
        else
            compare_values(comparer, inner, earlier, later);
    }
}

const char *difference_text(Arena *arena, const Section *section, const void *before,
                            const void *after)
{
    Comparer comparer = {arena, NULL};
    compare_sections(&comparer, section, "", settings_write(before, section, arena),
                     settings_write(after, section, arena));
    return comparer.text;
}
