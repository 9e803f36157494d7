#include "data/tokenizer/tables.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

enum { FIRST_CAPACITY = 64 };

static bool lack(size_t bytes, Error *err)
{
    return fail_memory(err, "the tokenizer cannot get %zu bytes of memory", bytes);
}

bool room_make(void *items, size_t *capacity, size_t count, size_t item_bytes, Error *err)
{
    size_t wanted = larger((int64_t)count, larger(2 * (int64_t)*capacity, FIRST_CAPACITY));
    void *address;
    memcpy(&address, items, sizeof address);
    void *grown = realloc(address, wanted * item_bytes);
    if (!grown)
        return lack(wanted * item_bytes, err);
    memcpy(items, &grown, sizeof grown);
    *capacity = wanted;
    return true;
}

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
        return lack(bytes, err);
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

bool trie_add(PairTable *trie, int root, Bytes key, int32_t value, Error *err)
{
    const uint8_t *bytes = key.data;
    int32_t node = root;
    for (size_t i = 0; i < key.size; i++) {
        int32_t child = pairs_find(trie, node, bytes[i]);
        if (child == ABSENT)
            child = TRIE_ROOTS + (int32_t)trie->count;
        if (!pairs_set(trie, node, bytes[i], child, err))
            return false;
        node = child;
    }
    return pairs_set(trie, node, TRIE_END, value, err);
}

int32_t trie_find_longest(size_t *size, const PairTable *trie, int root, Bytes text)
{
    const uint8_t *bytes = text.data;
    int32_t longest = ABSENT, node = root;
    for (size_t i = 0; i < text.size && (node = pairs_find(trie, node, bytes[i])) != ABSENT; i++) {
        int32_t value = pairs_find(trie, node, TRIE_END);
        if (value != ABSENT) {
            longest = value;
            *size = i + 1;
        }
    }
    return longest;
}

Bytes lexicon_word(const Lexicon *lexicon, size_t entry)
{
    return (Bytes){lexicon->bytes + lexicon->entries[entry].start, lexicon->entries[entry].size};
}

/* The word's key in the index, and its entry or ABSENT. */
static struct PairSlot locate(const Lexicon *lexicon, Bytes word)
{
    int32_t hash = (int32_t)(XXH3_64bits(word.data, word.size) & INT32_MAX);
    for (int32_t serial = 0;; serial++) {
        struct PairSlot place = {serial, hash, pairs_find(&lexicon->index, serial, hash)};
        if (place.value == ABSENT)
            return place;
        Bytes known = lexicon_word(lexicon, place.value);
        if (known.size == word.size && memcmp(known.data, word.data, word.size) == 0)
            return place;
    }
}

int64_t lexicon_find(const Lexicon *lexicon, Bytes word)
{
    int32_t entry = locate(lexicon, word).value;
    return entry == ABSENT ? ABSENT : lexicon->entries[entry].value;
}

bool lexicon_add(Lexicon *lexicon, Bytes word, int64_t amount, Error *err)
{
    struct PairSlot place = locate(lexicon, word);
    if (place.value != ABSENT) {
        lexicon->entries[place.value].value += amount;
        return true;
    }
    if (!ROOM(lexicon->entries, lexicon->capacity, lexicon->count + 1, err) ||
        !ROOM(lexicon->bytes, lexicon->byte_capacity, lexicon->byte_count + word.size, err) ||
        !pairs_set(&lexicon->index, place.left, place.right, (int32_t)lexicon->count, err))
        return false;
    memcpy(lexicon->bytes + lexicon->byte_count, word.data, word.size);
    lexicon->entries[lexicon->count++] =
        (struct LexiconEntry){lexicon->byte_count, word.size, amount};
    lexicon->byte_count += word.size;
    return true;
}

void lexicon_free(Lexicon *lexicon)
{
    free(lexicon->index.slots);
    free(lexicon->entries);
    free(lexicon->bytes);
    *lexicon = (Lexicon){0};
}

static bool precedes(Priority a, Priority b)
{
    return a.major < b.major || (a.major == b.major && a.minor < b.minor);
}

bool heap_push(Heap *heap, Priority item, Error *err)
{
    if (!ROOM(heap->items, heap->capacity, heap->count + 1, err))
        return false;
    size_t at = heap->count++;
    for (; at && precedes(item, heap->items[(at - 1) / 2]); at = (at - 1) / 2)
        heap->items[at] = heap->items[(at - 1) / 2];
    heap->items[at] = item;
    return true;
}

Priority heap_pop(Heap *heap)
{
    Priority *items = heap->items;
    Priority first = items[0], last = items[--heap->count];
    size_t at = 0;
    for (size_t child = 1; child < heap->count; at = child, child = 2 * at + 1) {
        child += child + 1 < heap->count && precedes(items[child + 1], items[child]);
        if (!precedes(items[child], last))
            break;
        items[at] = items[child];
    }
    items[at] = last;
    return first;
}
