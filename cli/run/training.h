/* Training into a run folder, which `run` and `resume` share. */
#pragma once

#include "cli/run/session.h"

typedef struct Destination {
    const char *folder;   /* NULL for a fresh one under runs/ */
    bool may_continue;    /* a run that the folder holds */
    bool must_continue;   /* the same, and it is an error if there is none */
    const char *extended; /* another run's folder, to go on from */
} Destination;

bool training_run(Session *session, Destination destination, Error *err);
