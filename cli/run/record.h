/* What a run folder tells of its run, for the commands that only read it. */
#pragma once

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
