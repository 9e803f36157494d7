/* Threads that stay ready for loops as short as a few microseconds. */
#pragma once

#include "base/error.h"

typedef struct ThreadPool ThreadPool;

/* The caller's thread counts as one, and is the only one to use the pool. Free it after a failure
 * too. */
bool thread_pool_new(ThreadPool **pool, int threads, Error *err);
void thread_pool_free(ThreadPool *pool);

typedef void PoolWork(void *context, int thread);

/* Calls `work` on the caller's thread, as thread 0, and on such others as are free in time. Each
 * must take pieces until none is left. Returns when all have. */
void thread_pool_run(ThreadPool *pool, int64_t pieces, PoolWork *work, void *context);

/* A thread gets its own run of consecutive pieces in order, so that it meets the same data loop
 * after loop. Then it steals from the ends of the others' runs. */
bool thread_pool_take(ThreadPool *pool, int thread, int64_t *piece);
