/* The ranks of one run, as one of them sees the others: enough to meet, to hand over a few bytes
 * and to fail together. Tensors travel by a Transport. */
#pragma once

#include "base/error.h"

typedef struct Team {
    int rank;
    int size;
    const struct TeamKind *kind;
} Team;

/* All ranks call these two in the same order. */
bool team_barrier(Team *team, Error *err);
/* Gives every rank the bytes of rank 0. */
bool team_broadcast(Team *team, void *data, size_t bytes, Error *err);

/* False once waiting for the others is hopeless: a rank has failed, or has stalled for too long.
 * Cheap enough to poll. Every wait on another rank must poll it. */
bool team_healthy(Team *team, Error *err);
