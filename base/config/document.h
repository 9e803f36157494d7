/* A YAML document as a tree whose items remember where they were written. Scalars stay text: the
 * settings tables give them a type. */
#pragma once

#include "base/arena.h"
#include "base/error.h"

enum {
    DOCUMENT_MAX_BYTES = 1024 * 1024, /* of its text; of its scalars, with aliases expanded */
    DOCUMENT_MAX_DEPTH = 64,          /* lists and maps within each other, with aliases expanded */
    DOCUMENT_MAX_ITEMS = 100000,      /* keys and values, with aliases expanded */
    DOCUMENT_MAX_NAMES = 1000,        /* keys of one map; anchors of one document */
};

typedef struct SourcePosition {
    const char *file;   /* as the user wrote it, or "command line" */
    const char *folder; /* absolute; what a relative path stated here starts from */
    int line;           /* from 1; 0 where there are no lines */
    int column;
    int layer; /* rises from the deepest `extends` to the last override */
} SourcePosition;

typedef enum ItemKind { ITEM_NULL, ITEM_SCALAR, ITEM_LIST, ITEM_MAP } ItemKind;

/* Quotes make other readers see text. libyaml puts single ones on what it cannot leave plain, and
 * they are kept so that a copy is written the same. */
typedef enum QuoteStyle { QUOTES_NONE, QUOTES_SINGLE, QUOTES_DOUBLE } QuoteStyle;

typedef struct Item {
    ItemKind kind;
    SourcePosition place;
    const char *text;   /* a scalar's */
    QuoteStyle quotes;  /* a scalar's */
    int count;          /* of a list's or map's values */
    struct Item **keys; /* a map's, all scalars */
    struct Item **values;
    /* A scalar that this map was merged over, which a section takes as its shorthand:
     * `optimizer: sgd` under `optimizer: {momentum: 0.9}`. */
    struct Item *beneath;
} Item;

/* Parses one YAML document, with aliases and `<<` resolved. `start` gives all of a SourcePosition
 * but the line and column. An alias is a copy, so no item is in the tree twice. */
bool document_parse(Item **root, Arena *arena, const char *text, size_t size, SourcePosition start,
                    Error *err);

/* The same for a value that is in no file, and so has no lines. Errors name `path`. */
bool document_parse_value(Item **root, Arena *arena, const char *text, SourcePosition start,
                          const char *path, Error *err);

/* YAML that document_parse reads back as the same tree. */
const char *document_write(Arena *arena, const Item *root);

Item *item_new(Arena *arena, ItemKind kind);
Item *item_scalar(Arena *arena, const char *text);
/* A copy without the keys and values. */
Item *item_shallow_copy(Arena *arena, const Item *item);
void item_append(Arena *arena, Item *list, Item *value);

/* These replace the value of a key that the map already has. */
void item_put(Arena *arena, Item *map, const char *key, Item *value);
void item_put_entry(Arena *arena, Item *map, Item *key, Item *value);
void item_remove(Item *map, const char *key);

/* NULL when `map` is NULL, is no map, or lacks the key. */
Item *item_find(const Item *map, const char *key);

/* The key's own item, or NULL likewise. */
Item *item_find_key(const Item *map, const char *key);

/* Whether there is an item, and it is not null. */
bool item_given(const Item *item);

/* For people to read: "{kernel: [3, 5]}". Nothing is quoted. */
const char *item_line(Arena *arena, const Item *item);

/* "batch" and "micro" give "batch.micro"; `path` is "" at the top. */
const char *key_path(Arena *arena, const char *path, const char *key);

/* Puts "cnn.yaml:21:10: batch.micro: " before the message. */
void position_prefix(Error *err, SourcePosition place, const char *path);
void item_locate(Error *err, const Item *item, const char *path);

#define position_refuse(err, place, path, ...) \
    (error_set(err, ERROR_INPUT, __VA_ARGS__), position_prefix(err, place, path), false)
#define item_fail(err, item, path) (item_locate(err, item, path), false)
#define item_refuse(err, item, path, ...) \
    (error_set(err, ERROR_INPUT, __VA_ARGS__), item_locate(err, item, path), false)

/* Refuses with "expected WANTED, not ...", and names any slip that the item's text shows. */
void item_mismatch(Error *err, const Item *item, const char *path, const char *wanted);
#define item_expected(err, item, path, wanted) (item_mismatch(err, item, path, wanted), false)
