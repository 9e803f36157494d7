#include "model/families/family.h"

#include <string.h>

#define ROW(name) &name##_family,
#define NAME(name) #name,
const Family *const families[] = {FAMILIES(ROW) NULL};
const char *const model_types[] = {FAMILIES(NAME) NULL};

const char *family_list(Arena *arena, InputKind input, const char *separator, const char *last)
{
    const char *list = NULL;
    for (int type = COUNT_OF(families) - 2; type >= 0; type--) {
        if (families[type]->input != input)
            continue;
        if (list) {
            list = arena_format(arena, "%s%s%s", model_types[type], last, list);
            last = separator;
        } else {
            list = model_types[type];
        }
    }
    return list;
}

const char *fixed_key_find(const FixedKey *list, const char *key)
{
    for (; list && list->key; list++)
        if (strcmp(list->key, key) == 0)
            return list->json;
    return NULL;
}
