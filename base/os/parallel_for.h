/* Starting threads: one, or several that take pieces of one job until none is left. */
#pragma once

#include "base/error.h"

#include <pthread.h>

/* With a NULL `thread`, it is detached. */
bool thread_start(pthread_t *thread, void *(*work)(void *argument), void *argument, Error *err);

/* Calls `work` on up to `threads` threads, of which the caller's is one, and waits for them. One
 * that cannot start leaves its part to the others. */
void parallel_for(int threads, void *(*work)(void *job), void *job);
