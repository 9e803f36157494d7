/* From libyaml's events to a tree of items, within the stated limits. */
#include "base/config/document_syntax.h"
#include "base/words.h"

#include <string.h>

typedef struct Anchor {
    const char *name;
    const Item *item;
} Anchor;

typedef struct YamlReader {
    yaml_parser_t parser;
    yaml_event_t event; /* the current one */
    const char *text;
    size_t size;
    SourcePosition start;
    const char *path; /* NULL in a file; else what errors name in place of a line */
    Arena *arena;
    Anchor *anchors;
    int anchor_count;
    int item_count;
    size_t scalar_bytes;
} YamlReader;

static SourcePosition place_at(const YamlReader *reader, yaml_mark_t mark)
{
    SourcePosition place = reader->start;
    place.line = reader->path ? 0 : (int)mark.line + 1;
    place.column = reader->path ? 0 : (int)mark.column + 1;
    return place;
}

#define refuse_here(err, reader, ...) \
    position_refuse(err, place_at(reader, (reader)->event.start_mark), (reader)->path, __VA_ARGS__)

static bool advance(YamlReader *reader, Error *err)
{
    yaml_event_delete(&reader->event);
    if (yaml_parser_parse(&reader->parser, &reader->event))
        return true;
    if (reader->parser.error == YAML_MEMORY_ERROR)
        return fail_memory(err, "too little memory to read %s", reader->start.file);
    yaml_mark_t mark = syntax_explain(err, &reader->parser, reader->text, reader->size);
    position_prefix(err, place_at(reader, mark), reader->path);
    return false;
}

/* `depth` counts the lists and maps around the item. */
static bool admit(YamlReader *reader, ItemKind kind, int depth, Error *err)
{
    if (depth + (kind == ITEM_LIST || kind == ITEM_MAP) > DOCUMENT_MAX_DEPTH)
        return refuse_here(err, reader, "lists and maps nest deeper than the limit of %d",
                           DOCUMENT_MAX_DEPTH);
    if (++reader->item_count > DOCUMENT_MAX_ITEMS)
        return refuse_here(err, reader, "more items than the limit of %d, with aliases expanded",
                           DOCUMENT_MAX_ITEMS);
    return true;
}

/* An alias shares its text, but whatever reads or writes the tree makes copies. */
static bool admit_text(YamlReader *reader, const char *text, Error *err)
{
    reader->scalar_bytes += text ? strlen(text) : 0;
    return reader->scalar_bytes <= DOCUMENT_MAX_BYTES ||
           refuse_here(err, reader, "more text than the limit of %d bytes, with aliases expanded",
                       DOCUMENT_MAX_BYTES);
}

static bool copy_item(Item **copy, YamlReader *reader, const Item *item, int depth, Error *err)
{
    if (!admit(reader, item->kind, depth, err) || !admit_text(reader, item->text, err))
        return false;
    *copy = item_shallow_copy(reader->arena, item);
    for (int i = 0; i < item->count; i++) {
        Item *key = NULL;
        Item *value;
        if ((item->kind == ITEM_MAP && !copy_item(&key, reader, item->keys[i], depth + 1, err)) ||
            !copy_item(&value, reader, item->values[i], depth + 1, err))
            return false;
        if (key)
            item_put_entry(reader->arena, *copy, key, value);
        else
            item_append(reader->arena, *copy, value);
    }
    return true;
}

static bool read_alias(Item **item, YamlReader *reader, int depth, Error *err)
{
    const char *name = (const char *)reader->event.data.alias.anchor;
    for (int i = reader->anchor_count - 1; i >= 0; i--)
        if (strcmp(reader->anchors[i].name, name) == 0)
            return copy_item(item, reader, reader->anchors[i].item, depth, err);
    return refuse_here(err, reader, "the alias *%s needs an anchor &%s that ends before it", name,
                       name);
}

static bool read_scalar(Item *item, YamlReader *reader, Error *err)
{
    const char *text = (const char *)reader->event.data.scalar.value;
    size_t length = reader->event.data.scalar.length;
    if (strlen(text) != length)
        return refuse_here(err, reader, "the control character U+0000 is not allowed");
    yaml_scalar_style_t style = reader->event.data.scalar.style;
    if (style != YAML_PLAIN_SCALAR_STYLE)
        item->quotes = style == YAML_SINGLE_QUOTED_SCALAR_STYLE ? QUOTES_SINGLE : QUOTES_DOUBLE;
    if (!item->quotes && syntax_is_null(text))
        item->kind = ITEM_NULL;
    else
        item->text = arena_copy(reader->arena, text, length + 1);
    return admit_text(reader, item->text, err);
}

static bool read_item(Item **item, YamlReader *reader, int depth, Error *err);

static bool read_list(Item *list, YamlReader *reader, int depth, Error *err)
{
    while (advance(reader, err)) {
        if (reader->event.type == YAML_SEQUENCE_END_EVENT)
            return true;
        Item *value;
        if (!read_item(&value, reader, depth + 1, err))
            return false;
        item_append(reader->arena, list, value);
    }
    return false;
}

static bool add_entry(Item *map, YamlReader *reader, Item *key, Item *value, Error *err)
{
    if (map->count == DOCUMENT_MAX_NAMES)
        return item_refuse(err, key, reader->path, "a map has more keys than the limit of %d",
                           DOCUMENT_MAX_NAMES);
    item_put_entry(reader->arena, map, key, value);
    return true;
}

/* `<<`: the map's own keys come first, then those of each source in turn. */
static bool inherit(Item *map, YamlReader *reader, Item *sources, Error *err)
{
    bool several = sources->kind == ITEM_LIST;
    for (int i = 0; i < (several ? sources->count : 1); i++) {
        const Item *source = several ? sources->values[i] : sources;
        if (source->kind != ITEM_MAP)
            return item_expected(err, source, reader->path, "a map or a list of maps after <<");
        for (int k = 0; k < source->count; k++)
            if (!item_find(map, source->keys[k]->text) &&
                !add_entry(map, reader, source->keys[k], source->values[k], err))
                return false;
    }
    return true;
}

static bool read_entry(Item *map, YamlReader *reader, int depth, Error *err)
{
    Item *key;
    Item *value;
    if (!read_item(&key, reader, depth + 1, err))
        return false;
    if (key->kind != ITEM_SCALAR)
        return item_expected(err, key, reader->path, "a word as a key");
    const Item *first = item_find_key(map, key->text);
    if (first) {
        error_set(err, ERROR_INPUT, "the key %s is repeated", word_quoted(key->text).text);
        if (first->place.line)
            error_append(err, "it was first stated on line %d", first->place.line);
        return item_fail(err, key, reader->path);
    }
    return advance(reader, err) && read_item(&value, reader, depth + 1, err) &&
           add_entry(map, reader, key, value, err);
}

static bool read_map(Item *map, YamlReader *reader, int depth, Error *err)
{
    while (advance(reader, err)) {
        if (reader->event.type == YAML_MAPPING_END_EVENT) {
            const Item *merge = item_find_key(map, "<<");
            if (!merge || merge->quotes)
                return true;
            Item *sources = item_find(map, "<<");
            item_remove(map, "<<");
            return inherit(map, reader, sources, err);
        }
        if (!read_entry(map, reader, depth, err))
            return false;
    }
    return false;
}

/* What the three kinds of event that start an item have in common. */
typedef struct YamlOpening {
    ItemKind kind;
    const yaml_char_t *anchor;
    const yaml_char_t *tag;
} YamlOpening;

static YamlOpening opening_of(const yaml_event_t *event)
{
    if (event->type == YAML_SEQUENCE_START_EVENT)
        return (YamlOpening){ITEM_LIST, event->data.sequence_start.anchor,
                             event->data.sequence_start.tag};
    if (event->type == YAML_MAPPING_START_EVENT)
        return (YamlOpening){ITEM_MAP, event->data.mapping_start.anchor,
                             event->data.mapping_start.tag};
    return (YamlOpening){ITEM_SCALAR, event->data.scalar.anchor, event->data.scalar.tag};
}

/* Reads from the current event to the item's last. */
static bool read_item(Item **item, YamlReader *reader, int depth, Error *err)
{
    if (reader->event.type == YAML_ALIAS_EVENT)
        return read_alias(item, reader, depth, err);
    YamlOpening opening = opening_of(&reader->event);
    if (opening.tag)
        return refuse_here(err, reader,
                           "the tag %s is not allowed, as each key has its own type; text that "
                           "starts with ! needs quotes",
                           word_quoted((const char *)opening.tag).text);
    if (!admit(reader, opening.kind, depth, err))
        return false;
    *item = item_new(reader->arena, opening.kind);
    (*item)->place = place_at(reader, reader->event.start_mark);
    Anchor anchor = {opening.anchor ? arena_format(reader->arena, "%s", opening.anchor) : NULL,
                     *item};
    bool read = opening.kind == ITEM_LIST  ? read_list(*item, reader, depth, err)
                : opening.kind == ITEM_MAP ? read_map(*item, reader, depth, err)
                                           : read_scalar(*item, reader, err);
    if (!read || !anchor.name)
        return read;
    if (reader->anchor_count == DOCUMENT_MAX_NAMES)
        return item_refuse(err, *item, reader->path, "more anchors than the limit of %d",
                           DOCUMENT_MAX_NAMES);
    ARENA_APPEND(reader->arena, reader->anchors, reader->anchor_count, anchor);
    return true;
}

static bool advance_past(YamlReader *reader, yaml_event_type_t type, Error *err)
{
    return reader->event.type != type || advance(reader, err);
}

static bool read_stream(Item **root, YamlReader *reader, Error *err)
{
    const yaml_event_t *event = &reader->event;
    SourcePosition top = place_at(reader, (yaml_mark_t){0});
    if (reader->size > DOCUMENT_MAX_BYTES)
        return position_refuse(err, top, reader->path,
                               "the text is longer than the limit of %d bytes", DOCUMENT_MAX_BYTES);
    if (!advance(reader, err) || !advance_past(reader, YAML_STREAM_START_EVENT, err) ||
        !advance_past(reader, YAML_DOCUMENT_START_EVENT, err))
        return false;
    if (event->type == YAML_STREAM_END_EVENT ||
        (event->type == YAML_SCALAR_EVENT && event->start_mark.index == event->end_mark.index))
        return position_refuse(err, top, reader->path, "%s",
                               reader->path ? "the value is empty; null restores the default"
                                            : "the file is empty, or holds only comments");
    if (!read_item(root, reader, 0, err) || !advance(reader, err) ||
        !advance_past(reader, YAML_DOCUMENT_END_EVENT, err))
        return false;
    return event->type == YAML_STREAM_END_EVENT ||
           refuse_here(err, reader, "a second YAML document starts here; only one is allowed");
}

static bool parse(Item **root, YamlReader reader, Error *err)
{
    if (!yaml_parser_initialize(&reader.parser))
        return fail_memory(err, "too little memory to read %s", reader.start.file);
    yaml_parser_set_input_string(&reader.parser, (const yaml_char_t *)reader.text, reader.size);
    bool read = read_stream(root, &reader, err);
    yaml_event_delete(&reader.event);
    yaml_parser_delete(&reader.parser);
    return read;
}

bool document_parse(Item **root, Arena *arena, const char *text, size_t size, SourcePosition start,
                    Error *err)
{
    YamlReader reader = {.text = size ? text : "", .size = size, .start = start, .arena = arena};
    return parse(root, reader, err);
}

bool document_parse_value(Item **root, Arena *arena, const char *text, SourcePosition start,
                          const char *path, Error *err)
{
    YamlReader reader = {
        .text = text, .size = strlen(text), .start = start, .path = path, .arena = arena};
    return parse(root, reader, err);
}
