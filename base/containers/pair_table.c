#include "base/containers/pair_table.h"

#include <stdlib.h>
#include <string.h>

enum { FIRST_CAPACITY = 64 };

/* The pair's slot, or the empty one that it would take. */
static struct PairSlot *slot_of(const PairTable *table, int32_t left, int32_t right)
{
    uint64_t hash = ((uint64_t)left << 32 | (uint64_t)right) * 0x9E3779B97F4A7C15U;
    for (size_t at = hash >> (64 - __builtin_ctzll(table->capacity));; at++) {
        struct PairSlot *slot = &table->slots[at & (table->capacity - 1)];
        if ((slot->left == left && slot->right == right) || slot->value == ABSENT)
            return slot;
    }
}

int32_t pairs_find(const PairTable *table, int32_t left, int32_t right)
{
    return table->capacity ? slot_of(table, left, right)->value : ABSENT;
}

static bool pairs_grow(PairTable *table, Error *err)
{
    PairTable grown = {NULL, larger(2 * (int64_t)table->capacity, FIRST_CAPACITY), table->count};
    size_t bytes = grown.capacity * sizeof *grown.slots;
    grown.slots = malloc(bytes);
    if (!grown.slots)
        return fail_memory(err, "cannot get %zu bytes of memory", bytes);
    memset(grown.slots, ABSENT, bytes);
    for (size_t i = 0; i < table->capacity; i++)
        if (table->slots[i].value != ABSENT)
            *slot_of(&grown, table->slots[i].left, table->slots[i].right) = table->slots[i];
    free(table->slots);
    *table = grown;
    return true;
}

bool pairs_set(PairTable *table, int32_t left, int32_t right, int32_t value, Error *err)
{
    if (2 * table->count >= table->capacity && !pairs_grow(table, err))
        return false;
    struct PairSlot *slot = slot_of(table, left, right);
    table->count += slot->value == ABSENT;
    *slot = (struct PairSlot){left, right, value};
    return true;
}
