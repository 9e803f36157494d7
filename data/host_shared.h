/* Work that one process of a host does for all: inflating, scanning, caching. All processes open
 * the data set together, and so reach the same pieces of work in the same order. */
#pragma once

#include "base/os/files.h"

/* How the processes of a host hand each other bytes. NULL where there is only one. */
typedef struct HostShared {
    void *context;
    bool works; /* this process does the work, and the others wait */
    /* Turns the worker's bytes into a copy that all see, and that outlasts the data set. */
    bool (*share)(Bytes *bytes, void *context, Error *err);
} HostShared;

/* What a piece of work made. */
typedef struct SharedResult {
    Bytes bytes;
    void *owned; /* from malloc; NULL if the bytes are shared */
} SharedResult;

/* Sets `owned` and `bytes.size`. */
typedef bool Work(SharedResult *result, void *subject, Error *err);

/* The caller frees `owned`, even after a failure. */
bool host_shared_obtain(SharedResult *result, const HostShared *host_shared, Work *work,
                        void *subject, Error *err);

/* The same for work that leaves its result in `value`, which has no pointers. */
bool host_shared_compute(void *value, size_t size, const HostShared *host_shared,
                         bool (*work)(void *subject, Error *err), void *subject, Error *err);
