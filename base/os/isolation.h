/* Calling a function that may crash or hang, in a process of its own. */
#pragma once

#include "base/error.h"

#include <stdatomic.h>

/* Zeroed memory that such a process shares with this one. It is never freed. */
bool isolation_share(void **memory, size_t bytes, Error *err);

typedef struct Isolation {
    void (*work)(void *context); /* leaves its results in memory from isolation_share */
    void *context; /* lies in such memory or is a constant, as does all that it points to */
    double timeout_seconds;
    const atomic_uint *progress; /* in such memory; a change starts the timeout again. Optional. */
    void (*on_poll)(void *context); /* in this process, every few milliseconds. Optional. */
} Isolation;

typedef enum Fate { FATE_RETURNED, FATE_CRASHED, FATE_HUNG } Fate;

/* Linux forks, so the caller must have one thread and must not have started CUDA. What the work
 * prints is dropped. Unless it returns, `err` says how it ended, with the last that it printed. */
Fate isolate(Isolation isolation, Error *err);

/* Each system's part of that: starts the process, and opens the file that gets its output. It
 * exits with ISOLATION_RETURNED and not with 0, as a library that gives up might. */
enum { ISOLATION_RETURNED = 77 };
bool isolation_start(int *child, int *output, Isolation isolation, Error *err);
