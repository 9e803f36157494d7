#pragma once

#include "base/containers/pair_table.h"
#include "base/os/files.h"

/* A PairTable serves as a trie of bytes: from a node and a byte to a node, and from a node and
 * TRIE_END to a value. The nodes below TRIE_ROOTS are roots. */
enum { TRIE_ROOTS = 2, TRIE_END = 256 };

bool trie_add(PairTable *trie, int root, Bytes key, int32_t value, Error *err);
/* The value of the longest key that the text starts with, and that key's size; or ABSENT. */
int32_t trie_find_longest(size_t *size, const PairTable *trie, int root, Bytes text);
