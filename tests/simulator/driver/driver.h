/* The stand-in driver's own state. One lock guards all of it; tasks run outside the lock. */
#pragma once

#include "tests/simulator/simulator.h"

#include <pthread.h>

enum { MAX_GPUS = 64, MAX_LANES = 32 };

struct CUctx_st {
    int gpu;
    int retained;
    int generation; /* handles die when the last reference is released */
    bool started;
    pthread_cond_t wake; /* of the device's thread */
    CUstream streams;
    uint64_t random;
};

typedef enum HandleKind {
    HANDLE_DESTROYED,
    HANDLE_STREAM,
    HANDLE_EVENT,
    HANDLE_MODULE,
    HANDLE_FUNCTION,
    HANDLE_GRAPH,
    HANDLE_EXECUTABLE,
} HandleKind;

/* Starts every object. Objects are never freed, so a use after destruction can be named. */
typedef struct Handle {
    HandleKind kind;
    CUcontext context;
    int generation;
    struct Handle *next;
} Handle;

/* The first `count` pieces of a stream's work. */
typedef struct Mark {
    CUstream stream;
    int64_t count;
} Mark;

/* A task, or else a wait for `awaited`. */
typedef struct Work {
    struct Work *next;
    const char *call;
    Task task;
    Mark awaited;
    uint64_t serial;
    int lane, awaited_lane; /* in a graph */
    _Alignas(16) unsigned char arguments[];
} Work;

/* For each lane of a capture, how much of its work comes before some point. */
typedef struct Clock {
    int64_t seen[MAX_LANES];
} Clock;

struct CUstream_st {
    Handle handle;
    CUstream next;
    Work *first, *last;
    int64_t submitted, completed;
    int64_t wanted;          /* how much of the work somebody is waiting for */
    int64_t last_collective; /* peers wait for this much */
    uint64_t priority;
    bool stalled;

    CUgraph capture;
    int lane;
    Clock clock;
};

struct CUevent_st {
    Handle handle;
    Mark mark;
    bool timed;
    double seconds; /* when the stream reached it */
    /* If last recorded in a capture. */
    CUgraph capture;
    int lane;
    Clock clock;
};

/* contexts.c */
extern pthread_mutex_t driver_mutex;
extern _Thread_local CUcontext driver_context;

typedef enum Needs {
    NEEDS_INIT,
    NEEDS_CONTEXT,
    NEEDS_NO_CAPTURE, /* and a context: the call allocates or waits */
} Needs;

CUresult driver_enter(const char *call, Needs needs);

static inline void driver_unlock(pthread_mutex_t **mutex)
{
    pthread_mutex_unlock(*mutex);
}

/* Holds the mutex until the function returns. */
#define HOLD(mutex)                                                                   \
    __attribute__((cleanup(driver_unlock), unused)) pthread_mutex_t *held = &(mutex); \
    pthread_mutex_lock(&(mutex))

#define ENTER(needs)    \
    HOLD(driver_mutex); \
    TRY(driver_enter(__func__, needs))

void *handle_new(HandleKind kind, size_t bytes);
CUresult handle_check(const void *object, HandleKind kind);
/* Also that it belongs to the current context. */
CUresult handle_check_current(const void *object, HandleKind kind);

/* devices.c */
CUresult device_find(int *gpu, CUdevice device);
CUresult device_check_initialized(void);
size_t device_capacity(int gpu);

/* memory.c */
void memory_release(int gpu);
/* Turns a pointer in a kernel's arguments into where the bytes are, or aborts. */
void memory_translate(uint64_t *word, int gpu, size_t offset);
bool memory_is_pinned(const void *memory, size_t bytes);

/* fences.c */
/* Whether the span lies within one of the tensors that this thread has declared, if it has any. */
bool fences_allow(Span span);
/* The launch, between those tensors' fences. Its arguments last until this thread's next call. */
Task fences_surround(Task launch);
/* As memory_translate, but such a launch gets a fenced copy of the tensor. */
void fences_translate(uint64_t *word, int gpu, size_t offset);

/* schedule.c */
void schedule_start(CUcontext context);
Work *work_new(Task task);
void schedule_append(CUstream stream, Work *work);
void schedule_await(CUstream stream, Mark mark);
bool schedule_query(Mark mark);
void schedule_finish(Mark mark);
void schedule_drain(CUcontext context);

/* streams.c */
CUstream stream_new(void);
CUresult stream_submit(CUstream stream, Task task);

static inline Mark stream_mark(CUstream stream)
{
    return (Mark){stream, stream->submitted};
}

/* graphs.c */
CUresult capture_check_none(void);
/* Spoils the capture, and returns the status. */
CUresult capture_fail(CUgraph capture, CUresult status, const char *reason);
CUresult capture_task(CUstream stream, Task task);
CUresult capture_record(CUevent event, CUstream stream);
CUresult capture_wait(CUstream stream, CUevent event);

/* blocks.c: says where a segmentation fault happened before it ends the process. */
void blocks_explain_faults(void);
