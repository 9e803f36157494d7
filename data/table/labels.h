/* Turns a table's label columns into a split's targets. Classes are first numbered as they come,
 * and get their final numbers once all are known. */
#pragma once

#include "base/containers/string_map.h"
#include "data/table/rows.h"

typedef struct LabelReader {
    Samples *samples;
    const OpenArgs *args;
    LabelKind kind;
    StringMap spellings; /* of whole cells; each has its entry as its value */
    Texts declared;      /* the classes that the first file lists, if any */
    bool skipped_na;     /* a row's label was "NA" */
    size_t label_room, value_room;
    char *list; /* scratch */
    size_t list_room;
} LabelReader;

/* Whether the row is a sample. Its `cells` and `names` are those of the label columns. */
bool labels_are_given(const InputRow *row, LabelKind kind);

/* Appends the target of a row that is a sample; or takes note of one that is not. */
bool labels_add(LabelReader *reader, const InputRow *row, Error *err);
void labels_skip(LabelReader *reader, const InputRow *row);

/* Errors have the row's place, but not the recipe's key. */
bool labels_finish(LabelReader *reader, Error *err);
void labels_free(LabelReader *reader);

/* Separates the items of a list, within a spelling. */
#define LIST_SEPARATOR "\x1f"
