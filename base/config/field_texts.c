/* Text, and lists of text, that are taken as they stand. */
#include "base/config/fields.h"

static bool read_text(void *member, const Field *field, const Item *item, const char *path,
                      Arena *arena, Error *err)
{
    (void)arena;
    if (item->kind != ITEM_SCALAR)
        return field_expected(err, field, item, path, "text");
    *(const char **)member = item->text;
    return true;
}

static Item *write_text(const void *member, const Field *field, Arena *arena)
{
    (void)field;
    Item *item = item_scalar(arena, *(const char *const *)member);
    item->quotes = QUOTES_DOUBLE;
    return item;
}

/* A YAML reader takes 2024 for a number and `no` for a boolean, whatever the key. */
static json_t *text_schema(const Field *field)
{
    (void)field;
    return json_pack("{s:[sss]}", "type", "string", "number", "boolean");
}

const FieldType field_text = {read_text, write_text, text_schema, .noun = "text"};

const FieldType field_texts = LIST_FIELD_TYPE(field_text, const char *, "text or list of texts");
