#include "base/containers/string_map.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

Bytes string_map_key(const StringMap *map, size_t entry)
{
    return (Bytes){map->bytes + map->entries[entry].start, map->entries[entry].size};
}

/* The key's place in the index, and its entry or ABSENT. */
static struct PairSlot locate(const StringMap *map, Bytes key)
{
    int32_t hash = (int32_t)(XXH3_64bits(key.data, key.size) & INT32_MAX);
    for (int32_t serial = 0;; serial++) {
        struct PairSlot place = {serial, hash, pairs_find(&map->index, serial, hash)};
        if (place.value == ABSENT)
            return place;
        Bytes known = string_map_key(map, place.value);
        if (known.size == key.size && memcmp(known.data, key.data, key.size) == 0)
            return place;
    }
}

int64_t string_map_find(const StringMap *map, Bytes key)
{
    int32_t entry = locate(map, key).value;
    return entry == ABSENT ? ABSENT : map->entries[entry].value;
}

bool string_map_add(StringMap *map, Bytes key, int64_t amount, Error *err)
{
    struct PairSlot place = locate(map, key);
    if (place.value != ABSENT) {
        map->entries[place.value].value += amount;
        return true;
    }
    if (!RESERVE(map->entries, map->capacity, map->count + 1, err) ||
        !RESERVE(map->bytes, map->byte_capacity, map->byte_count + key.size, err) ||
        !pairs_set(&map->index, place.left, place.right, (int32_t)map->count, err))
        return false;
    memcpy(map->bytes + map->byte_count, key.data, key.size);
    map->entries[map->count++] = (struct StringMapEntry){map->byte_count, key.size, amount};
    map->byte_count += key.size;
    return true;
}

void string_map_free(StringMap *map)
{
    free(map->index.slots);
    free(map->entries);
    free(map->bytes);
    *map = (StringMap){0};
}
