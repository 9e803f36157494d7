/* Samples that must stay on one side of a split. What they have in common is known by a hash, its
 * key, so that nothing of a patient's name or of a text is kept. */
#pragma once

#include "data/sources/source.h"
#include "data/table/table.h"

/* Of a group's name. Case does not count, and 1.0 is 1, since joining too much leaks nothing. */
uint64_t group_key(Cell name);

typedef struct Keys {
    const uint64_t *values;
    int64_t count;
} Keys;

/* Where fewer rows differ, as with two columns of categories, equal ones are no copies. */
enum { MANY_DISTINCT_ROWS = 50 };

/* Joins the groups of samples whose keys are equal, unless fewer than `least_distinct` differ.
 * `of_sample` is from malloc. */
bool groups_join(Groups *groups, Keys keys, int64_t least_distinct, Error *err);

/* The samples of one split whose key another has too; and the first of them, in each. */
typedef struct SharedKeys {
    int64_t count;
    int64_t own, other;
    int64_t distinct; /* keys of the other split */
} SharedKeys;

bool keys_find_shared(SharedKeys *shared, Keys own, Keys other, Error *err);
