/* A hash table that grows as it needs. A zeroed one is empty, and its owner frees `slots`. */
#pragma once

#include "base/error.h"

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
