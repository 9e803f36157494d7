#include "base/containers/trie.h"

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
