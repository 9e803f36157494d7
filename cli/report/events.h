/* A run's metrics.jsonl as an event file that TensorBoard reads. */
#pragma once

#include "base/arena.h"
#include "base/error.h"

#include <jansson.h>

/* A zeroed Events is closed, and ignores writes. */
typedef struct Events {
    Arena arena;
    const char *path;
    FILE *file;
    double origin; /* an event's wall time is this plus the training time */
    int cause;     /* the errno of the first write that failed */
    uint32_t crc_table[256];
} Events;

/* Replaces the folder's event file with one of the lines that metrics.jsonl already has, which
 * cover `seconds` of training. */
bool events_open(Events *events, const char *folder, double seconds, Error *err);

/* Appends a line that was just logged. */
void events_write(Events *events, json_t *line);

/* Fails if any write did. */
bool events_close(Events *events, Error *err);

/* Replaces the file of a run that has ended. */
bool events_rewrite(const char *folder, Error *err);
/* The same, only if it has none. */
bool events_supply(const char *folder, Error *err);
