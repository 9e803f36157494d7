#include "cli/recipe/merge.h"
#include "base/os/files.h"
#include "base/words.h"

#include <stdlib.h>
#include <string.h>

static const char *scalar_text(const Item *item)
{
    return item && item->kind == ITEM_SCALAR ? item->text : NULL;
}

static bool changes(const Item *base, const Item *layer, const char *key)
{
    const char *before = scalar_text(item_find(base, key));
    const char *after = scalar_text(item_find(layer, key));
    return before && after && strcmp(before, after) != 0;
}

static bool spells(const Item *item, const char *word)
{
    const char *text = scalar_text(item);
    return text && strcmp(text, word) == 0;
}

/* A null stays in the tree: it reads as a key not given, and a misspelt one is still reported. */
static Item *merged(Arena *arena, Item *base, Item *layer)
{
    /* `optimizer: sgd` is short for `optimizer: {type: sgd}`. */
    if (layer->kind == ITEM_SCALAR && spells(item_find(base, "type"), layer->text))
        return base;
    if (!base || layer->kind != ITEM_MAP)
        return layer;
    if (base->kind == ITEM_SCALAR)
        layer->beneath = base;
    if (base->kind != ITEM_MAP || changes(base, layer, "type") || changes(base, layer, "format"))
        return layer;
    for (int i = 0; i < layer->count; i++) {
        Item *key = layer->keys[i];
        item_put_entry(arena, base, key,
                       merged(arena, item_find(base, key->text), layer->values[i]));
    }
    return base;
}

static void displace(Item *batch, const char *later_key, const char *earlier_key)
{
    const Item *later = item_find(batch, later_key);
    const Item *earlier = item_find(batch, earlier_key);
    if (item_given(later) && earlier && earlier->place.layer < later->place.layer)
        item_remove(batch, earlier_key);
}

/* `per_device` stands for both `global` and `micro`, so the later way of saying it wins. */
static void settle_batch(Item *root)
{
    Item *batch = item_find(root, "batch");
    displace(batch, "global", "per_device");
    displace(batch, "per_device", "global");
    displace(batch, "per_device", "micro");
}

void merge_layer(Item **root, Arena *arena, Item *layer)
{
    *root = merged(arena, *root, layer);
    settle_batch(*root);
}

typedef struct Override {
    Arena *arena;
    SourcePosition place;
    const char *path; /* as typed */
    const char *steps[DOCUMENT_MAX_DEPTH];
    int step_count;
    Item *value;
} Override;

static size_t count_digits(const char *text)
{
    return strspn(text, "0123456789");
}

/* Splits "a.0.b" and "a[0].b" alike. */
static bool split_path(Override *override, Error *err)
{
    for (const char *at = override->path; at == override->path || *at;) {
        bool first = override->step_count == 0;
        bool bracket = !first && *at == '[';
        const char *start = at + !first;
        size_t length = bracket ? count_digits(start) : strcspn(start, ".[]");
        if (length == 0 || (bracket ? start[length] != ']' : !first && *at != '.'))
            return position_refuse(err, override->place, NULL,
                                   "%s is not a key; write one as lr.base or model.layers[0].conv",
                                   word_quoted(override->path).text);
        if (override->step_count == DOCUMENT_MAX_DEPTH)
            return position_refuse(err, override->place, NULL,
                                   "%s nests deeper than the limit of %d",
                                   word_quoted(override->path).text, DOCUMENT_MAX_DEPTH);
        override->steps[override->step_count++] =
            arena_format(override->arena, "%.*s", (int)length, start);
        at = start + length + bracket;
    }
    return true;
}

static bool set_value(Item **slot, const Override *override, int depth, Error *err);

static bool set_in_list(Item *list, const Override *override, int depth, Error *err)
{
    const char *step = override->steps[depth];
    long index = step[count_digits(step)] ? -1 : strtol(step, NULL, 10);
    if (index < 0 || index >= list->count)
        return position_refuse(err, override->place, override->path,
                               "%s is a list of %d, numbered from 0, and has no entry %s",
                               override->steps[depth - 1], list->count, word_quoted(step).text);
    /* An entry of another name replaces the old one, as a map of another type does. */
    const Item *value = override->value;
    if (depth + 1 == override->step_count && value->kind == ITEM_MAP && value->count &&
        !item_find(list->values[index], value->keys[0]->text))
        list->values[index] = NULL;
    return set_value(&list->values[index], override, depth + 1, err);
}

static bool set_in_map(Item **slot, const Override *override, int depth, Error *err)
{
    const char *step = override->steps[depth];
    if (!*slot || (*slot)->kind != ITEM_MAP) {
        Item *map = item_new(override->arena, ITEM_MAP);
        map->place = override->place;
        map->beneath = scalar_text(*slot) ? *slot : NULL;
        *slot = map;
    }
    Item *value = item_find(*slot, step);
    if (!value && depth && !step[count_digits(step)])
        return position_refuse(
            err, override->place, override->path,
            "%s is not a list in the recipe, so it has no entry %s; set all of it",
            override->steps[depth - 1], step);
    if (!set_value(&value, override, depth + 1, err))
        return false;
    Item *key = item_scalar(override->arena, step);
    key->place = override->place;
    item_put_entry(override->arena, *slot, key, value);
    return true;
}

static bool set_value(Item **slot, const Override *override, int depth, Error *err)
{
    if (depth == override->step_count) {
        *slot = merged(override->arena, *slot, override->value);
        return true;
    }
    if (*slot && (*slot)->kind == ITEM_LIST)
        return set_in_list(*slot, override, depth, err);
    return set_in_map(slot, override, depth, err);
}

bool merge_value(Item **root, Arena *arena, const char *path, Item *value, Error *err)
{
    Override override = {.arena = arena, .place = value->place, .path = path, .value = value};
    if (!split_path(&override, err) || !set_value(root, &override, 0, err))
        return false;
    settle_batch(*root);
    return true;
}

bool merge_override(Item **root, Arena *arena, const char *override, SourcePosition place,
                    Error *err)
{
    const char *equals = strchr(override, '=');
    if (!equals && file_exists(override))
        return position_refuse(err, place, NULL,
                               "%s is a path, and needs a key; write data.train=PATH to train on "
                               "it, or data.valid=PATH to evaluate on it",
                               word_quoted(override).text);
    if (!equals)
        return position_refuse(
            err, place, NULL,
            "%s is not of the form key.path=value; quote a value that has a space",
            word_quoted(override).text);
    const char *path = arena_format(arena, "%.*s", (int)(equals - override), override);
    Item *value;
    return document_parse_value(&value, arena, equals + 1, place, path, err) &&
           merge_value(root, arena, path, value, err);
}
