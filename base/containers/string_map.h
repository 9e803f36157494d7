/* A hash map from strings of bytes to numbers, whose entries are in the order of insertion. A
 * zeroed one is empty. */
#pragma once

#include "base/containers/pair_table.h"
#include "base/containers/reserve.h"
#include "base/os/files.h"

typedef struct StringMap {
    PairTable index; /* from a hash, and a serial among equal hashes, to an entry */
    struct StringMapEntry {
        size_t start, size;
        int64_t value;
    } * entries;
    size_t count, capacity;
    uint8_t *bytes;
    size_t byte_count, byte_capacity;
} StringMap;

/* The key's value, or ABSENT. */
int64_t string_map_find(const StringMap *map, Bytes key);
/* Adds to the key's value, which starts at 0. The key is not empty. */
bool string_map_add(StringMap *map, Bytes key, int64_t amount, Error *err);
Bytes string_map_key(const StringMap *map, size_t entry);
void string_map_free(StringMap *map);
