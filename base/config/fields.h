/* What the field types and the table walkers share. */
#pragma once

#include "base/config/settings.h"

/* Whether the item is the field's `word`. */
bool field_is_word(const Field *field, const Item *item);

/* Refuses the item as not being `wanted`, nor the field's `word`. */
void field_mismatch(Error *err, const Field *field, const Item *item, const char *path,
                    const char *wanted);
#define field_expected(...) (field_mismatch(__VA_ARGS__), false)

bool field_check_range(const Field *field, double value, const Item *item, const char *path,
                       Error *err);

/* Reads a list, or one value in place of a list, into a new array of `size`-byte elements. Returns
 * NULL on failure. */
void *field_read_list(int *count, const FieldType *type, size_t size, const Field *field,
                      const Item *item, const char *path, Arena *arena, Error *err);
Item *field_write_list(const void *values, int count, const FieldType *type, size_t size,
                       const Field *field, Arena *arena);
json_t *field_list_schema(const FieldType *type, const Field *field);

/* The type of a member such as Texts: an int count, and then a pointer to the elements. */
#define LIST_FIELD_TYPE(element, Element, noun)                               \
    {                                                                         \
        list_read, list_write, list_schema, noun, &(element), sizeof(Element) \
    }
bool list_read(void *member, const Field *field, const Item *item, const char *path, Arena *arena,
               Error *err);
Item *list_write(const void *member, const Field *field, Arena *arena);
json_t *list_schema(const Field *field);

/* A scalar that a YAML 1.1 reader will not take for a boolean. */
Item *item_word(Arena *arena, const char *word);

/* The JSON value that a YAML 1.1 reader makes of a plain scalar. */
json_t *schema_plain_value(const char *text);

/* A schema for the words (the list ends with NULL), however a YAML reader types them. */
json_t *schema_words(const char *const *words);

/* Widens `schema`, which it takes over, by the field's `word`. */
json_t *schema_or_word(json_t *schema, const Field *field);

/* Those that apply, given what `map` states; all if that cannot be read. `map` may be NULL. The
 * list ends with NULL. */
const char *const *section_keys(Arena *arena, const Section *section, const Item *map);

/* Refuses the first unknown key in the map or in its nested sections. */
bool settings_check_keys(const Section *section, const Item *map, const char *path, Arena *arena,
                         Error *err);
