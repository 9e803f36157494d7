/* A YAML document as a tree whose items remember where they were written. Scalars stay text: the
 * settings tables give them a type. */
#pragma once

#include "base/arena.h"
#include "base/error.h"

typedef struct Place {
    const char *file;   /* as the user wrote it, or "command line" */
    const char *folder; /* absolute; what a relative path stated here starts from */
    int line;           /* from 1; 0 where there are no lines */
    int column;
    int layer; /* rises from the deepest `extends` to the last override */
} Place;

typedef enum ItemKind { ITEM_NULL, ITEM_SCALAR, ITEM_LIST, ITEM_MAP } ItemKind;

typedef struct Item {
    ItemKind kind;
    Place place;
    const char *text;   /* a scalar's */
    int count;          /* of a list's or map's values */
    struct Item **keys; /* a map's, all scalars */
    struct Item **values;
} Item;

/* Parses one YAML document, with aliases and `<<` resolved. `start` gives all of a Place but the
 * line and column. */
bool document_parse(Item **root, Arena *arena, const char *text, size_t size, Place start,
                    Error *err);

/* YAML that document_parse reads back as the same tree. */
const char *document_write(Arena *arena, const Item *root);

Item *item_new(Arena *arena, ItemKind kind);
Item *item_scalar(Arena *arena, const char *text);
void item_append(Arena *arena, Item *list, Item *value);
void item_put(Arena *arena, Item *map, const char *key, Item *value);

/* NULL when `map` is NULL, is no map, or lacks the key. */
Item *item_find(const Item *map, const char *key);
