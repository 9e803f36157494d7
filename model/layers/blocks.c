#include "model/layers/blocks.h"

#include <string.h>

static const char *const no_names[] = {NULL};

/* Of a map that may be NULL. The list ends with NULL. */
static const char *const *keys_of(Arena *arena, const Item *map)
{
    if (!map)
        return no_names;
    const char **names = ARENA_NEW(arena, const char *, map->count + 1);
    for (int i = 0; i < map->count; i++)
        names[i] = map->keys[i]->text;
    return names;
}

/* The NAME of an item that is `$NAME`, or NULL. */
static const char *argument_name(const Item *item)
{
    return item->kind == ITEM_SCALAR && item->text[0] == '$' ? item->text + 1 : NULL;
}

/* An override such as `...linear.bias=false` leaves the 10 of `linear: 10` beneath its map, where
 * recipe.yaml would lose it. */
static void spell_out_shorthand(Item *settings, const char *kind, Arena *arena)
{
    for (const Section *const *section = layer_kinds; settings->beneath && *section; section++) {
        const char *key = (*section)->shorthand;
        if (key && strcmp((*section)->name, kind) == 0 && !item_find(settings, key))
            item_put(arena, settings, key, settings->beneath);
    }
}

/* A deep copy, in which each `$NAME` is its value in `arguments`. That may be NULL. */
static Item *substituted(Arena *arena, const Item *item, const Item *arguments)
{
    const Item *value = argument_name(item) ? item_find(arguments, argument_name(item)) : NULL;
    if (value)
        return substituted(arena, value, NULL);
    Item *copy = item_shallow_copy(arena, item);
    for (int i = 0; i < item->count; i++) {
        Item *part = substituted(arena, item->values[i], arguments);
        if (item->kind == ITEM_LIST) {
            item_append(arena, copy, part);
        } else {
            spell_out_shorthand(part, item->keys[i]->text, arena);
            item_put_entry(arena, copy, item->keys[i], part);
        }
    }
    return copy;
}

/* What substituted() would make. */
static int64_t count_items(const Item *item, const Item *arguments)
{
    const Item *value = argument_name(item) ? item_find(arguments, argument_name(item)) : NULL;
    if (value)
        return 1 + value->count;
    int64_t count = 1;
    for (int i = 0; i < item->count; i++)
        count += (item->kind == ITEM_MAP) + count_items(item->values[i], arguments);
    return count;
}

static bool read_item(void *member, const Field *field, const Item *item, const char *path,
                      Arena *arena, Error *err)
{
    (void)field, (void)path, (void)err;
    *(const Item **)member = substituted(arena, item, NULL);
    return true;
}

static Item *write_item(const void *member, const Field *field, Arena *arena)
{
    (void)field;
    return substituted(arena, *(const Item *const *)member, NULL);
}

static json_t *template_schema(const Field *field)
{
    (void)field;
    return json_pack("{s:[sss]}", "type", "array", "object", "string");
}

static const FieldType field_template = {read_item, write_item, template_schema, .noun = "list"};

static bool is_plain(const Item *value)
{
    for (int i = 0; i < value->count; i++)
        if (value->values[i]->kind != ITEM_SCALAR)
            return false;
    return value->kind != ITEM_MAP;
}

static bool read_arguments(void *member, const Field *field, const Item *item, const char *path,
                           Arena *arena, Error *err)
{
    if (item->kind != ITEM_MAP)
        return item_expected(err, item, path, "a map such as {channels: 16}");
    for (int i = 0; i < item->count; i++)
        if (!is_plain(item->values[i]))
            return item_expected(err, item->values[i], key_path(arena, path, item->keys[i]->text),
                                 "a number, a word or a flat list of them");
    return read_item(member, field, item, path, arena, err);
}

static json_t *arguments_schema(const Field *field)
{
    (void)field;
    return json_pack("{s:s, s:{s:{s:s}}}", "type", "object", "additionalProperties", "not", "type",
                     "object");
}

const FieldType field_arguments = {read_arguments, write_item, arguments_schema, .noun = "map"};

static const Field definition_fields[] = {
    {FIELD_OF(BlockDefinition, arguments, &field_arguments),
     .help = "Each argument's default, or null where it must be given."},
    {FIELD(BlockDefinition, inputs), .default_text = "input",
     .help = "What its layers call its inputs. Its first layer reads the first."},
    {FIELD_OF(BlockDefinition, layers, &field_template), .required = true,
     .help = "Its layers, in which $NAME stands for an argument."},
};

static const Section definition_section = {
    "blocks", NULL, SECTION(BlockDefinition, definition_fields), .shorthand = "layers"};

/* Refuses a `$NAME` that is not among `names`, and notes the others in `is_used`. */
static bool check_mentions(bool *is_used, const Item *item, const char *const *names,
                           const char *path, Error *err)
{
    const char *name = argument_name(item);
    int index = name ? words_find(names, name) : -1;
    if (name && index < 0) {
        error_set(err, ERROR_INPUT, "the block has no argument %s", word_quoted(name).text);
        if (names[0])
            words_suggest(err, name, names);
        error_append(err, "a value is one $NAME of `arguments`, with no arithmetic");
        return item_fail(err, item, path);
    }
    if (name)
        is_used[index] = true;
    for (int i = 0; i < item->count; i++)
        if (!check_mentions(is_used, item->values[i], names, path, err))
            return false;
    return true;
}

static bool check_definition(const BlockDefinition *block, Arena *arena, Error *err)
{
    const char *path = block->origin.path;
    if (!block->inputs.count)
        return settings_refuse(err, &block->origin, "inputs", "name at least one");
    const char *const *names = keys_of(arena, block->arguments);
    bool *is_used = ARENA_NEW(arena, bool, block->arguments ? block->arguments->count : 0);
    if (!check_mentions(is_used, block->layers, names, key_path(arena, path, "layers"), err))
        return false;
    for (int i = 0; names[i]; i++)
        if (!is_used[i])
            return item_refuse(err, block->arguments->keys[i], key_path(arena, path, "arguments"),
                               "no layer uses %s; write it with a $ as a value, or remove it",
                               word_quoted(names[i]).text);
    return true;
}

static bool read_blocks(void *member, const Field *field, const Item *item, const char *path,
                        Arena *arena, Error *err)
{
    (void)field;
    if (item->kind != ITEM_MAP)
        return item_expected(err, item, path, "a map from names to blocks");
    BlockDefinitions *blocks = member;
    blocks->names = ARENA_NEW(arena, const char *, item->count + 1);
    blocks->values = ARENA_NEW(arena, BlockDefinition, item->count);
    for (int i = 0; i < item->count; i++) {
        if (!item_given(item->values[i]))
            continue;
        const char *name = item->keys[i]->text;
        BlockDefinition *block = &blocks->values[blocks->count];
        blocks->names[blocks->count++] = name;
        if (!settings_read(block, &definition_section, item->values[i], key_path(arena, path, name),
                           arena, err) ||
            !check_definition(block, arena, err))
            return false;
    }
    return true;
}

static Item *write_blocks(const void *member, const Field *field, Arena *arena)
{
    (void)field;
    const BlockDefinitions *blocks = member;
    Item *map = item_new(arena, ITEM_MAP);
    for (int i = 0; i < blocks->count; i++)
        item_put(arena, map, blocks->names[i],
                 settings_write(&blocks->values[i], &definition_section, arena));
    return blocks->count ? map : NULL;
}

static json_t *blocks_schema(const Field *field)
{
    (void)field;
    return json_pack("{s:s, s:{s:[o, {s:s}]}}", "type", "object", "additionalProperties", "anyOf",
                     settings_schema(&definition_section), "type", "null");
}

const FieldType field_blocks = {read_blocks, write_blocks, blocks_schema, .noun = "map"};

bool blocks_find(const BlockDefinition **block, BlockDefinitions blocks, const BlockUse *use,
                 Error *err)
{
    int index = blocks.count ? words_find(blocks.names, use->type) : -1;
    if (index >= 0) {
        *block = &blocks.values[index];
        return true;
    }
    error_set(err, ERROR_INPUT, "model.blocks has no %s", word_quoted(use->type).text);
    if (blocks.count)
        words_suggest(err, use->type, blocks.names);
    else
        error_append(err, "define it there");
    return settings_fail(err, &use->layer.origin, "type");
}

/* The block's defaults, and over them what the use gives. */
static bool bind_arguments(Item *bound, const BlockDefinition *block, const BlockUse *use,
                           Arena *arena, Error *err)
{
    const Origin *origin = &use->layer.origin;
    const char *const *names = keys_of(arena, block->arguments);
    for (int i = 0; use->with && i < use->with->count; i++) {
        const Item *key = use->with->keys[i];
        if (words_find(names, key->text) >= 0)
            continue;
        error_set(err, ERROR_INPUT, "the block has no argument %s", word_quoted(key->text).text);
        words_suggest(err, key->text, names);
        return item_fail(err, key, key_path(arena, origin->path, "with"));
    }
    for (int i = 0; names[i]; i++) {
        Item *given = item_find(use->with, names[i]);
        Item *value = item_given(given) ? given : block->arguments->values[i];
        if (!item_given(value))
            return settings_refuse(err, origin, "with",
                                   "the argument %s has no default; give it here",
                                   word_quoted(names[i]).text);
        item_put(arena, bound, names[i], value);
    }
    return true;
}

bool block_instantiate(Variants *layers, int64_t *items, const BlockDefinition *block,
                       const BlockUse *use, Arena *arena, Error *err)
{
    Item *arguments = item_new(arena, ITEM_MAP);
    if (!bind_arguments(arguments, block, use, arena, err))
        return false;
    *items += block->inputs.count + count_items(block->layers, arguments);
    if (*items > DOCUMENT_MAX_ITEMS)
        return settings_refuse(err, &use->layer.origin, NULL,
                               "written out, the blocks are past the limit of %d keys and values",
                               DOCUMENT_MAX_ITEMS);
    static const Field list = {.type = &field_variants, .variants = layer_kinds};
    return field_variants.read(layers, &list, substituted(arena, block->layers, arguments),
                               key_path(arena, block->origin.path, "layers"), arena, err);
}
