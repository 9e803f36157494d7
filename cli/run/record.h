/* A run folder's recipe and summary, for the commands that only read it. */
#pragma once

#include "cli/recipe/difference.h"
#include "cli/run/folder.h"
#include "train/job/job.h"

typedef struct Record {
    const char *path;
    Item *document; /* recipe.yaml */
    Recipe recipe;
    json_t *summary; /* NULL while the run goes on */
} Record;

/* Needs neither the data nor a device. The record lives in `arena`; close it after a
 * failure too. */
bool record_open(Record *record, Arena *arena, const char *path, Error *err);
void record_close(Record *record);

/* As in summary.json, or "unfinished" without one. */
const char *record_status(const Record *record);

/* The recipe keys that differ among the runs. None is left as EFFECT_BY_CONTENT: another path is
 * neutral only if the runs' fingerprints of what it names are all known and equal. */
Differences records_compare(Arena *arena, const Record *const *runs, int count);
