/* The containers of encoding and training. A zeroed one is empty, and each grows as it needs.
 * The owner of a PairTable or a Heap frees its one array. */
#pragma once

#include "base/os/files.h"

/* Gives `*items` room for `count`, keeping what it holds. */
bool room_make(void *items, size_t *capacity, size_t count, size_t item_bytes, Error *err);

#define ROOM(items, capacity, count, err) \
    ((size_t)(count) <= (capacity) || room_make(&(items), &(capacity), count, sizeof *(items), err))

enum { ABSENT = -1 };

/* From two numbers to a third, none of them negative. */
typedef struct PairTable {
    struct PairSlot {
        int32_t left, right, value;
    } * slots;
    size_t capacity, count;
} PairTable;

int32_t pairs_find(const PairTable *table, int32_t left, int32_t right);
bool pairs_set(PairTable *table, int32_t left, int32_t right, int32_t value, Error *err);

/* A PairTable also serves as a trie of bytes: from a node and a byte to a node, and from a node and
 * TRIE_END to a value. The nodes below TRIE_ROOTS are roots. */
enum { TRIE_ROOTS = 2, TRIE_END = 256 };

bool trie_add(PairTable *trie, int root, Bytes key, int32_t value, Error *err);
/* The value of the longest key that the text starts with, and that key's size; or ABSENT. */
int32_t trie_find_longest(size_t *size, const PairTable *trie, int root, Bytes text);

/* Strings of bytes, each with a value, numbered in the order in which they came. */
typedef struct Lexicon {
    PairTable index; /* from a hash, and a serial among equal hashes, to an entry */
    struct LexiconEntry {
        size_t start, size;
        int64_t value;
    } * entries;
    size_t count, capacity;
    uint8_t *bytes;
    size_t byte_count, byte_capacity;
} Lexicon;

/* The word's value, or ABSENT. */
int64_t lexicon_find(const Lexicon *lexicon, Bytes word);
/* Adds to the word's value, which starts at 0. The word is not empty. */
bool lexicon_add(Lexicon *lexicon, Bytes word, int64_t amount, Error *err);
Bytes lexicon_word(const Lexicon *lexicon, size_t entry);
void lexicon_free(Lexicon *lexicon);

typedef struct Priority {
    int64_t major, minor;
} Priority;

/* Gives the smallest first. */
typedef struct Heap {
    Priority *items;
    size_t count, capacity;
} Heap;

bool heap_push(Heap *heap, Priority item, Error *err);
Priority heap_pop(Heap *heap);
