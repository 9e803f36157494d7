/* Runs queued work as late, and as far out of order, as streams and events allow.
 *
 * Each device has a thread that sleeps until somebody waits for some work, and stops as soon as
 * that work is done. Among the streams that can go on, seed 0 takes the one whose work was queued
 * last; other seeds follow random priorities, which change now and then. */
#include "tests/simulator/driver/driver.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
    MAX_BACKLOG = 4096,
    RESHUFFLE_ODDS = 16,
    RETRY_MICROSECONDS = 200,
    QUERY_MICROSECONDS = 1000,
    /* A collective starts unasked after this long: the host that waits for it may be a peer's. */
    PATIENCE_MICROSECONDS = 5000,
};

static pthread_cond_t progress = PTHREAD_COND_INITIALIZER;
static uint64_t serial;
static bool traces;

/* Returns whether the time ran out. */
static bool nap(pthread_cond_t *condition, long microseconds)
{
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    long nanoseconds = until.tv_nsec + microseconds * 1000;
    until.tv_sec += nanoseconds / 1000000000;
    until.tv_nsec = nanoseconds % 1000000000;
    return pthread_cond_timedwait(condition, &driver_mutex, &until) == ETIMEDOUT;
}

static bool is_done(Mark mark)
{
    return !mark.stream || mark.stream->completed >= mark.count;
}

/* Returns whether this is news to the device. */
static bool demand(Mark mark)
{
    if (is_done(mark) || mark.stream->wanted >= mark.count)
        return false;
    mark.stream->wanted = mark.count;
    pthread_cond_signal(&mark.stream->handle.context->wake);
    return true;
}

static CUstream choose_stream(CUcontext context, bool newest_first)
{
    bool reshuffle = sim_random(&context->random) % RESHUFFLE_ODDS == 0;
    CUstream best = NULL;
    for (CUstream stream = context->streams; stream; stream = stream->next) {
        const Work *work = stream->first;
        if (!work || stream->stalled)
            continue;
        if (!is_done(work->awaited)) {
            if (work->awaited.stream->handle.context != context)
                demand(work->awaited);
            continue;
        }
        if (newest_first)
            stream->priority = work->serial;
        else if (reshuffle || !stream->priority)
            stream->priority = sim_random(&context->random);
        if (!best || stream->priority > best->priority)
            best = stream;
    }
    return best;
}

/* Returns whether the stream's first piece of work is finished. */
static bool advance(CUstream stream)
{
    Work *work = stream->first;
    if (work->task.run) {
        sim_call = work->call;
        pthread_mutex_unlock(&driver_mutex);
        stream->stalled = !work->task.run(work->arguments);
        pthread_mutex_lock(&driver_mutex);
        if (stream->stalled)
            return false;
        if (traces)
            fprintf(stderr, "GPU %d ran %" PRIu64 " %s\n", stream->handle.context->gpu,
                    work->serial, work->call);
    }
    stream->first = work->next;
    free(work);
    if (++stream->completed == stream->wanted)
        pthread_cond_broadcast(&progress);
    return true;
}

/* Returns once some work is wanted. */
static void idle(CUcontext context)
{
    for (;;) {
        bool has_collective = false;
        for (CUstream stream = context->streams; stream; stream = stream->next) {
            if (stream->completed < stream->wanted)
                return;
            has_collective |= stream->completed < stream->last_collective;
        }
        if (!has_collective)
            pthread_cond_wait(&context->wake, &driver_mutex);
        else if (nap(&context->wake, PATIENCE_MICROSECONDS))
            for (CUstream stream = context->streams; stream; stream = stream->next)
                demand((Mark){stream, stream->last_collective});
    }
}

static void *device_main(void *argument)
{
    CUcontext context = argument;
    bool newest_first = sim_seed() == 0;
    pthread_mutex_lock(&driver_mutex);
    for (;;) {
        idle(context);
        CUstream chosen = choose_stream(context, newest_first);
        if (!chosen)
            nap(&context->wake, RETRY_MICROSECONDS);
        else if (!advance(chosen))
            continue;
        for (CUstream stream = context->streams; stream; stream = stream->next)
            stream->stalled = false;
    }
    return NULL;
}

void schedule_start(CUcontext context)
{
    context->random = sim_seed() * MAX_GPUS + (uint64_t)context->gpu;
    traces = sim_setting("LOCKSTEP_SIM_TRACE", 0);
    pthread_cond_init(&context->wake, NULL);

    /* The program's signals are for its own threads. */
    sigset_t blocked, before;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    pthread_t thread;
    if (pthread_create(&thread, NULL, device_main, context))
        sim_abort("cannot start a thread for GPU %d", context->gpu);
    pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

Work *work_new(Task task)
{
    Work *work = sim_allocate(sizeof *work + task.bytes);
    work->call = sim_call;
    work->task = task;
    work->task.arguments = work->arguments;
    if (task.bytes)
        memcpy(work->arguments, task.arguments, task.bytes);
    return work;
}

void schedule_append(CUstream stream, Work *work)
{
    work->serial = ++serial;
    *(stream->first ? &stream->last->next : &stream->first) = work;
    stream->last = work;
    stream->submitted++;
    if (work->task.collective) {
        stream->last_collective = stream->submitted;
        pthread_cond_signal(&stream->handle.context->wake);
    }
    demand((Mark){stream, stream->submitted - MAX_BACKLOG});
}

void schedule_await(CUstream stream, Mark mark)
{
    Work *work = work_new((Task){0});
    work->awaited = mark;
    schedule_append(stream, work);
}

/* The first query always finds the work unfinished. Later ones lend the device their core. */
bool schedule_query(Mark mark)
{
    if (!demand(mark) && !is_done(mark))
        nap(&progress, QUERY_MICROSECONDS);
    return is_done(mark);
}

void schedule_finish(Mark mark)
{
    while (!schedule_query(mark))
        continue;
}

void schedule_drain(CUcontext context)
{
    for (CUstream stream = context->streams; stream; stream = stream->next)
        demand(stream_mark(stream));
    for (CUstream stream = context->streams; stream; stream = stream->next)
        schedule_finish(stream_mark(stream));
}
