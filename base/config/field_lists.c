/* Lists in general, and those of numbers: pairs, numbers and ordinals. */
#include "base/config/fields.h"

#include <string.h>

/* A copy that describes each element of a list: the same bounds, and no word. */
static Field field_element(const Field *field)
{
    Field element = *field;
    element.word = NULL;
    return element;
}

void *field_read_list(int *count, const FieldType *type, size_t size, const Field *field,
                      const Item *item, const char *path, Arena *arena, Error *err)
{
    *count = item->kind == ITEM_LIST ? item->count : 1;
    char *values = arena_allocate(arena, size * *count);
    if (item->kind != ITEM_LIST)
        return type->read(values, field, item, path, arena, err) ? values : NULL;
    Field element = field_element(field);
    for (int i = 0; i < item->count; i++)
        if (!type->read(values + size * i, &element, item->values[i],
                        arena_format(arena, "%s[%d]", path, i), arena, err))
            return NULL;
    return values;
}

Item *field_write_list(const void *values, int count, const FieldType *type, size_t size,
                       const Field *field, Arena *arena)
{
    Field element = field_element(field);
    Item *list = item_new(arena, ITEM_LIST);
    for (int i = 0; i < count; i++)
        item_append(arena, list, type->write((const char *)values + size * i, &element, arena));
    return list;
}

json_t *field_list_schema(const FieldType *type, const Field *field)
{
    Field element = field_element(field);
    return json_pack("{s:[o, {s:s, s:o}]}", "anyOf", type->schema(field), "type", "array", "items",
                     type->schema(&element));
}

typedef struct AnyList {
    int count;
    void *values;
} AnyList;

/* The field's `word` leaves the list empty. */
bool list_read(void *member, const Field *field, const Item *item, const char *path, Arena *arena,
               Error *err)
{
    if (field_is_word(field, item))
        return true;
    AnyList list = {0};
    list.values = field_read_list(&list.count, field->type->element, field->type->element_size,
                                  field, item, path, arena, err);
    memcpy(member, &list, sizeof list);
    return list.values;
}

Item *list_write(const void *member, const Field *field, Arena *arena)
{
    AnyList list;
    memcpy(&list, member, sizeof list);
    return field_write_list(list.values, list.count, field->type->element,
                            field->type->element_size, field, arena);
}

json_t *list_schema(const Field *field)
{
    return field_list_schema(field->type->element, field);
}

static bool read_pair(void *member, const Field *field, const Item *item, const char *path,
                      Arena *arena, Error *err)
{
    if (item->kind == ITEM_LIST && item->count != 2)
        return item_refuse(err, item, path,
                           "expected one number or [height, width], not a list of %d", item->count);
    int count;
    const int64_t *sides =
        field_read_list(&count, &field_integer, sizeof *sides, field, item, path, arena, err);
    if (sides)
        *(Pair *)member = (Pair){sides[0], sides[count - 1]};
    return sides;
}

static Item *write_pair(const void *member, const Field *field, Arena *arena)
{
    const Pair *pair = member;
    if (pair->height == pair->width)
        return field_integer.write(&pair->height, field, arena);
    int64_t sides[] = {pair->height, pair->width};
    return field_write_list(sides, 2, &field_integer, sizeof *sides, field, arena);
}

static json_t *pair_schema(const Field *field)
{
    json_t *schema = field_list_schema(&field_integer, field);
    json_object_update_new(schema, json_pack("{s:i, s:i}", "minItems", 2, "maxItems", 2));
    return schema;
}

static int array_length(const Field *field)
{
    return (int)(field->size / sizeof(int64_t));
}

static bool read_array(void *member, const Field *field, const Item *item, const char *path,
                       Arena *arena, Error *err)
{
    int count = array_length(field);
    if (item->kind != ITEM_LIST || item->count != count)
        return item_expected(err, item, path,
                             arena_format(arena, "a list of %d whole numbers", count));
    const int64_t *values =
        field_read_list(&count, &field_integer, sizeof *values, field, item, path, arena, err);
    if (values)
        memcpy(member, values, field->size);
    return values;
}

static Item *write_array(const void *member, const Field *field, Arena *arena)
{
    return field_write_list(member, array_length(field), &field_integer, sizeof(int64_t), field,
                            arena);
}

static json_t *array_schema(const Field *field)
{
    return json_pack("{s:s, s:o, s:i, s:i}", "type", "array", "items", field_integer.schema(field),
                     "minItems", array_length(field), "maxItems", array_length(field));
}

static bool read_numbers(void *member, const Field *field, const Item *item, const char *path,
                         Arena *arena, Error *err)
{
    Numbers *numbers = member;
    if (field_is_word(field, item)) {
        numbers->count = SETTING_KEYWORD;
        return true;
    }
    return list_read(member, field, item, path, arena, err);
}

static Item *write_numbers(const void *member, const Field *field, Arena *arena)
{
    const Numbers *numbers = member;
    if (numbers->count == SETTING_KEYWORD)
        return item_word(arena, field->word);
    if (numbers->count == 1)
        return field_number.write(numbers->values, field, arena);
    return list_write(member, field, arena);
}

static const Field ordinal = {.min = {CLOSED, 0}, .max = {CLOSED, INT32_MAX}};

/* The field's upper bound is on the count. */
static Field ordinal_count(const Field *field)
{
    return (Field){.min = {CLOSED, 1}, .max = field->max, .word = "auto"};
}

static bool read_ordinals(void *member, const Field *field, const Item *item, const char *path,
                          Arena *arena, Error *err)
{
    Ordinals *result = member;
    Field counted = ordinal_count(field);
    if (item->kind != ITEM_LIST) {
        if (field_integer.read(&result->count, &counted, item, path, arena, err))
            return true;
        return fail_remedy(err, "to name devices, write a list such as [0]");
    }
    if (item->count == 0 || (field->max.kind != UNBOUNDED && item->count > field->max.value))
        return item_refuse(err, item, path, "the list names %d ordinals; their count must be %s",
                           item->count, field_range(&counted).text);
    int count;
    result->ordinals =
        field_read_list(&count, &field_integer, sizeof(int64_t), &ordinal, item, path, arena, err);
    result->count = count;
    return result->ordinals;
}

static Item *write_ordinals(const void *member, const Field *field, Arena *arena)
{
    const Ordinals *given = member;
    Field counted = ordinal_count(field);
    if (!given->ordinals)
        return field_integer.write(&given->count, &counted, arena);
    return field_write_list(given->ordinals, (int)given->count, &field_integer, sizeof(int64_t),
                            &ordinal, arena);
}

static json_t *ordinals_schema(const Field *field)
{
    Field counted = ordinal_count(field);
    return json_pack("{s:[o, {s:s, s:o, s:i}]}", "anyOf", field_integer.schema(&counted), "type",
                     "array", "items", field_integer.schema(&ordinal), "minItems", 1);
}

const FieldType field_pair = {read_pair, write_pair, pair_schema,
                              .noun = "whole number or [height, width]"};
const FieldType field_numbers = {read_numbers,  write_numbers,
                                 list_schema,   "number or list of numbers",
                                 &field_number, sizeof(double)};
const FieldType field_ordinals = {read_ordinals, write_ordinals, ordinals_schema,
                                  .noun = "count or list of ordinals"};
const FieldType field_integer_array = {read_array, write_array, array_schema,
                                       .noun = "list of whole numbers"};
