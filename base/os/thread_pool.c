#include "base/os/thread_pool.h"

#include "base/os/extensions.h"
#include "base/os/signals.h"
#include "base/os/system.h"

#include <assert.h>
#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <string.h>

/* A wait spins, then yields its core, and at last sleeps. It must sleep soon: the thread that it
 * waits for may have lost its core to a loader's worker, and moves only to a core that is idle. */
enum { SPINS = 256 };
static const double yielding_seconds = 2e-4;

/* Work is offered, and withdrawn if it is all done before the thread has begun. So nobody waits for
 * a thread to wake up or to get a core. */
typedef enum PoolThreadState {
    THREAD_IDLE,
    THREAD_ASLEEP,
    THREAD_OFFERED,
    THREAD_WORKING,
    THREAD_AWAITED, /* still working, and the caller sleeps until it is done */
    THREAD_DISMISSED,
} PoolThreadState;

typedef struct PoolThread {
    _Alignas(128) _Atomic PoolThreadState state;
    _Atomic uint64_t pieces; /* the next in the high half, and the end in the low half */
    ThreadPool *pool;
    pthread_t handle;
    sem_t wake;
} PoolThread;

struct ThreadPool {
    PoolWork *work;
    void *context;
    int sharing; /* the threads that have pieces of this loop */
    int started;
    PoolThread threads[];
};

typedef struct Backoff {
    int spins;
    double deadline;
} Backoff;

/* Returns false once it is time to sleep. */
static bool back_off(Backoff *wait)
{
    if (wait->spins < SPINS) {
        wait->spins++;
#if defined(__x86_64__)
        __builtin_ia32_pause();
#elif defined(__aarch64__)
        __asm__ volatile("yield");
#endif
        return true;
    }
    if (wait->deadline == 0)
        wait->deadline = system_seconds() + yielding_seconds;
    sched_yield();
    return system_seconds() < wait->deadline;
}

static void sleep_until_woken(PoolThread *thread)
{
    while (sem_wait(&thread->wake) != 0)
        continue;
}

static bool change_state(PoolThread *thread, PoolThreadState from, PoolThreadState to)
{
    return atomic_load(&thread->state) == from &&
           atomic_compare_exchange_strong(&thread->state, &from, to);
}

static void signal_thread(PoolThread *thread, PoolThreadState state)
{
    if (atomic_exchange(&thread->state, state) == THREAD_ASLEEP)
        sem_post(&thread->wake);
}

/* Returns false once the thread is dismissed. */
static bool await_work(PoolThread *thread)
{
    for (Backoff wait = {0}; !change_state(thread, THREAD_OFFERED, THREAD_WORKING);) {
        if (atomic_load(&thread->state) == THREAD_DISMISSED)
            return false;
        if (!back_off(&wait) && change_state(thread, THREAD_IDLE, THREAD_ASLEEP)) {
            sleep_until_woken(thread);
            wait = (Backoff){0};
        }
    }
    return true;
}

static void await_thread(PoolThread *thread)
{
    change_state(thread, THREAD_OFFERED, THREAD_IDLE);
    for (Backoff wait = {0}; atomic_load(&thread->state) == THREAD_WORKING;)
        if (!back_off(&wait) && change_state(thread, THREAD_WORKING, THREAD_AWAITED))
            sleep_until_woken(&thread->pool->threads[0]);
}

static void *serve(void *argument)
{
    PoolThread *thread = argument;
    ThreadPool *pool = thread->pool;
    while (await_work(thread)) {
        pool->work(pool->context, (int)(thread - pool->threads));
        if (atomic_exchange(&thread->state, THREAD_IDLE) == THREAD_AWAITED)
            sem_post(&pool->threads[0].wake);
    }
    return NULL;
}

bool thread_pool_new(ThreadPool **made, int threads, Error *err)
{
    size_t bytes = sizeof(ThreadPool) + threads * sizeof(PoolThread);
    ThreadPool *pool = *made = aligned_new(_Alignof(ThreadPool), bytes);
    if (!pool)
        return fail_memory(err, "cannot start %d threads: out of memory", threads);
    memset(pool, 0, bytes);
    sem_init(&pool->threads[0].wake, 0, 0);
    for (pool->started = 1; pool->started < threads; pool->started++) {
        PoolThread *thread = &pool->threads[pool->started];
        thread->pool = pool;
        sem_init(&thread->wake, 0, 0);
        int cause = thread_create_masked(&thread->handle, serve, thread);
        if (cause)
            return fail(err, "cannot start a thread: %s", strerror(cause));
    }
    return true;
}

void thread_pool_free(ThreadPool *pool)
{
    if (!pool)
        return;
    for (int i = 1; i < pool->started; i++) {
        signal_thread(&pool->threads[i], THREAD_DISMISSED);
        pthread_join(pool->threads[i].handle, NULL);
    }
    for (int i = 0; i < pool->started; i++)
        sem_destroy(&pool->threads[i].wake);
    aligned_free(pool);
}

void thread_pool_run(ThreadPool *pool, int64_t pieces, PoolWork *work, void *context)
{
    assert(pieces <= UINT32_MAX);
    pool->work = work;
    pool->context = context;
    pool->sharing = (int)smaller(pool->started, pieces);
    for (int i = 0; i < pool->sharing; i++) {
        Range own = range_part(pieces, pool->sharing, i);
        atomic_store_explicit(&pool->threads[i].pieces,
                              (uint64_t)own.first << 32 | (uint64_t)(own.first + own.count),
                              memory_order_relaxed);
    }
    for (int i = 1; i < pool->sharing; i++)
        signal_thread(&pool->threads[i], THREAD_OFFERED);
    work(context, 0);
    for (int i = 1; i < pool->sharing; i++)
        await_thread(&pool->threads[i]);
}

bool thread_pool_take(ThreadPool *pool, int thread, int64_t *piece)
{
    for (int i = 0; i < pool->sharing; i++) {
        _Atomic uint64_t *pieces = &pool->threads[(thread + i) % pool->sharing].pieces;
        uint64_t run = atomic_load_explicit(pieces, memory_order_relaxed);
        while (run >> 32 < (run & UINT32_MAX)) {
            uint64_t rest = i == 0 ? run + (UINT64_C(1) << 32) : run - 1;
            if (atomic_compare_exchange_weak(pieces, &run, rest)) {
                *piece = (int64_t)(i == 0 ? run >> 32 : rest & UINT32_MAX);
                return true;
            }
        }
    }
    return false;
}
