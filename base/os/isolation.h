/* Calling a function that may crash or hang, in a process of its own. */
#pragma once

#include "base/error.h"

#include <stdatomic.h>

/* Zeroed memory that such a process shares with this one. It is never freed. */
bool isolation_share(void **memory, size_t bytes, Error *err);

typedef struct Isolation {
    void (*work)(void *context); /* leaves its results in memory from isolation_share */
    void *context;
    double timeout_seconds;
    const atomic_uint *progress; /* in such memory; a change starts the timeout again. Optional. */
    void (*on_poll)(void *context); /* in this process, every few milliseconds. Optional. */
} Isolation;

typedef enum Fate { FATE_RETURNED, FATE_CRASHED, FATE_HUNG } Fate;

/* Forks, so the caller must have one thread and must not have started CUDA. What the work prints is
 * dropped. Unless it returns, `err` says how it ended, with the last that it printed. */
Fate isolate(Isolation isolation, Error *err);
