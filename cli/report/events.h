/* A run's metrics.jsonl as an event file that TensorBoard reads. */
#pragma once

#include "base/error.h"

typedef struct Events Events;

/* Replaces the folder's event file with one of the metrics so far, which cover `seconds` of
 * training. A thread then keeps it up to date, so that steps pay nothing for it. */
bool events_follow(Events **events, const char *folder, double seconds, Error *err);

/* Writes what is left, and frees `events`, which may be NULL. Fails if any write did. */
bool events_finish(Events *events, Error *err);

/* Replaces the file of a run that has ended. */
bool events_rewrite(const char *folder, Error *err);
/* The same, only if it has none. */
bool events_supply(const char *folder, Error *err);
