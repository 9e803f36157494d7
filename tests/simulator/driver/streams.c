/* Streams and events. */
#include "tests/simulator/driver/driver.h"

#include <time.h>

CUstream stream_new(void)
{
    CUstream stream = handle_new(HANDLE_STREAM, sizeof *stream);
    stream->next = driver_context->streams;
    driver_context->streams = stream;
    return stream;
}

CUresult stream_submit(CUstream stream, Task task)
{
    if (stream->capture)
        return capture_task(stream, task);
    schedule_append(stream, work_new(task));
    return CUDA_SUCCESS;
}

CUresult sim_submit(CUstream stream, int gpu, Task task)
{
    HOLD(driver_mutex);
    TRY(handle_check(stream, HANDLE_STREAM));
    REQUIRE(stream->handle.context->gpu == gpu, CUDA_ERROR_INVALID_HANDLE,
            "the stream belongs to GPU %d, not to GPU %d", stream->handle.context->gpu, gpu);
    return stream_submit(stream, task);
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags)
{
    ENTER(NEEDS_CONTEXT);
    REQUIRE(flags == CU_STREAM_NON_BLOCKING, CUDA_ERROR_NOT_SUPPORTED,
            "only non-blocking streams are simulated");
    *stream = stream_new();
    return CUDA_SUCCESS;
}

/* The scheduler walks the list before each task. A walk in progress may still follow `next`. */
static void unlist(CUstream stream)
{
    CUstream *link = &stream->handle.context->streams;
    while (*link != stream)
        link = &(*link)->next;
    *link = stream->next;
}

/* Work that is already queued still runs. */
CUresult cuStreamDestroy(CUstream stream)
{
    ENTER(NEEDS_CONTEXT);
    TRY(handle_check(stream, HANDLE_STREAM));
    if (stream->capture)
        return capture_fail(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                            "the stream is being captured");
    stream->handle.kind = HANDLE_DESTROYED;
    if (!stream->first)
        unlist(stream);
    return CUDA_SUCCESS;
}

static CUresult check_stream_waitable(CUstream stream)
{
    TRY(handle_check(stream, HANDLE_STREAM));
    if (stream->capture)
        return capture_fail(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                            "the stream is being captured");
    return capture_check_none();
}

CUresult cuStreamQuery(CUstream stream)
{
    ENTER(NEEDS_CONTEXT);
    TRY(check_stream_waitable(stream));
    return schedule_query(stream_mark(stream)) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuStreamSynchronize(CUstream stream)
{
    ENTER(NEEDS_CONTEXT);
    TRY(check_stream_waitable(stream));
    schedule_finish(stream_mark(stream));
    return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags)
{
    ENTER(NEEDS_CONTEXT);
    TRY(handle_check_current(stream, HANDLE_STREAM));
    TRY(handle_check(event, HANDLE_EVENT));
    REQUIRE(!flags, CUDA_ERROR_NOT_SUPPORTED, "external waits are not simulated");
    if (stream->capture || event->capture)
        return capture_wait(stream, event);
    schedule_await(stream, event->mark);
    return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags)
{
    ENTER(NEEDS_CONTEXT);
    REQUIRE(flags < CU_EVENT_INTERPROCESS, CUDA_ERROR_NOT_SUPPORTED,
            "event flags %#x are not simulated", flags);
    *event = handle_new(HANDLE_EVENT, sizeof **event);
    (*event)->timed = !(flags & CU_EVENT_DISABLE_TIMING);
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event)
{
    ENTER(NEEDS_CONTEXT);
    TRY(handle_check(event, HANDLE_EVENT));
    event->handle.kind = HANDLE_DESTROYED;
    return CUDA_SUCCESS;
}

static bool note_time(void *event)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    (*(CUevent *)event)->seconds = (double)now.tv_sec + (double)now.tv_nsec / 1e9;
    return true;
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
    ENTER(NEEDS_CONTEXT);
    TRY(handle_check_current(event, HANDLE_EVENT));
    TRY(handle_check_current(stream, HANDLE_STREAM));
    if (stream->capture)
        return capture_record(event, stream);
    if (event->timed)
        TRY(stream_submit(stream,
                          (Task){.run = note_time, .arguments = &event, .bytes = sizeof event}));
    event->capture = NULL;
    event->mark = stream_mark(stream);
    return CUDA_SUCCESS;
}

static CUresult check_event_waitable(CUevent event)
{
    TRY(handle_check(event, HANDLE_EVENT));
    if (event->capture)
        return capture_fail(event->capture, CUDA_ERROR_CAPTURED_EVENT,
                            "the event was last recorded in a capture");
    return capture_check_none();
}

CUresult cuEventQuery(CUevent event)
{
    ENTER(NEEDS_CONTEXT);
    TRY(check_event_waitable(event));
    return schedule_query(event->mark) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent from, CUevent to)
{
    ENTER(NEEDS_CONTEXT);
    TRY(check_event_waitable(from));
    TRY(check_event_waitable(to));
    REQUIRE(from->timed && to->timed && from->mark.stream && to->mark.stream,
            CUDA_ERROR_INVALID_HANDLE, "both events must be timed, and have been recorded");
    REQUIRE(schedule_query(from->mark) && schedule_query(to->mark), CUDA_ERROR_NOT_READY,
            "the GPU has not reached both events");
    *milliseconds = (float)((to->seconds - from->seconds) * 1e3);
    return CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event)
{
    ENTER(NEEDS_CONTEXT);
    TRY(check_event_waitable(event));
    schedule_finish(event->mark);
    return CUDA_SUCCESS;
}
