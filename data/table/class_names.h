/* The classes that the labels of a table name. */
#pragma once

#include "data/sources/source.h"

typedef struct ClassNames {
    int64_t count;
    const char *const *names; /* ends with NULL; NULL where the classes are the numbers from 0 */
    struct NamedClass *sorted;
} ClassNames;

/* The distinct ones among a training set's labels, in order: as numbers if all are numbers. */
bool class_names_collect(ClassNames *classes, Texts labels, Arena *arena, Error *err);

/* Classes that are known already. */
ClassNames class_names_of(const char *const *names, int64_t count, Arena *arena);

/* Refuses a label that is none of them. */
bool class_names_find(int32_t *class, const ClassNames *classes, const char *label, Error *err);

/* Whether they all are. Optionally, also whether all are whole. */
bool labels_are_numbers(Texts labels, bool *are_whole);
