/* Building, searching and pointing at items. */
#include "base/config/document.h"
#include "base/words.h"

#include <string.h>

Item *item_new(Arena *arena, ItemKind kind)
{
    Item *item = ARENA_NEW(arena, Item, 1);
    item->kind = kind;
    return item;
}

Item *item_shallow_copy(Arena *arena, const Item *item)
{
    Item *copy = arena_copy(arena, item, sizeof *item);
    copy->count = 0;
    copy->keys = copy->values = NULL;
    return copy;
}

Item *item_scalar(Arena *arena, const char *text)
{
    Item *item = item_new(arena, ITEM_SCALAR);
    item->text = arena_copy(arena, text, strlen(text) + 1);
    return item;
}

void item_append(Arena *arena, Item *list, Item *value)
{
    ARENA_APPEND(arena, list->values, list->count, value);
}

static int index_of(const Item *map, const char *key)
{
    for (int i = 0; map && map->kind == ITEM_MAP && i < map->count; i++)
        if (strcmp(map->keys[i]->text, key) == 0)
            return i;
    return -1;
}

void item_put_entry(Arena *arena, Item *map, Item *key, Item *value)
{
    int index = index_of(map, key->text);
    if (index < 0) {
        index = map->count;
        map->keys = arena_grow(arena, map->keys, map->count, sizeof *map->keys);
        item_append(arena, map, value);
    }
    map->keys[index] = key;
    map->values[index] = value;
}

void item_put(Arena *arena, Item *map, const char *key, Item *value)
{
    Item *name = item_scalar(arena, key);
    name->place = value->place;
    item_put_entry(arena, map, name, value);
}

void item_remove(Item *map, const char *key)
{
    int index = index_of(map, key);
    if (index < 0)
        return;
    map->count--;
    for (int i = index; i < map->count; i++) {
        map->keys[i] = map->keys[i + 1];
        map->values[i] = map->values[i + 1];
    }
}

Item *item_find(const Item *map, const char *key)
{
    int index = index_of(map, key);
    return index < 0 ? NULL : map->values[index];
}

Item *item_find_key(const Item *map, const char *key)
{
    int index = index_of(map, key);
    return index < 0 ? NULL : map->keys[index];
}

bool item_given(const Item *item)
{
    return item && item->kind != ITEM_NULL;
}

const char *item_line(Arena *arena, const Item *item)
{
    if (item->kind == ITEM_SCALAR || item->kind == ITEM_NULL)
        return item->kind == ITEM_NULL ? "null" : item->text;
    bool is_map = item->kind == ITEM_MAP;
    char *text = NULL;
    size_t length = 0;
    for (int i = 0; i < item->count; i++) {
        const char *entry =
            arena_format(arena, "%s%s%s%s", i ? ", " : "", is_map ? item->keys[i]->text : "",
                         is_map ? ": " : "", item_line(arena, item->values[i]));
        for (; *entry; entry++)
            ARENA_APPEND(arena, text, length, *entry);
    }
    return arena_format(arena, is_map ? "{%.*s}" : "[%.*s]", (int)length, text ? text : "");
}

const char *key_path(Arena *arena, const char *path, const char *key)
{
    return arena_format(arena, "%s%s%s", path, *path ? "." : "", key);
}

void position_prefix(Error *err, SourcePosition place, const char *path)
{
    if (path && *path)
        error_prefix(err, "%s", path);
    if (place.file && place.line)
        error_prefix(err, "%s:%d:%d", place.file, place.line, place.column);
    else if (place.file)
        error_prefix(err, "%s", place.file);
}

void item_locate(Error *err, const Item *item, const char *path)
{
    position_prefix(err, item ? item->place : (SourcePosition){0}, path);
}

void item_mismatch(Error *err, const Item *item, const char *path, const char *wanted)
{
    static const char *const kinds[] = {
        [ITEM_NULL] = "an empty value", [ITEM_LIST] = "a list", [ITEM_MAP] = "a map"};
    bool scalar = item->kind == ITEM_SCALAR;
    error_set(err, ERROR_INPUT, "expected %s, not %s", wanted,
              scalar ? word_quoted(item->text).text : kinds[item->kind]);
    const char *slip = scalar ? word_slip(item->text) : NULL;
    if (slip)
        error_append(err, "%s", slip);
    item_locate(err, item, path);
}
