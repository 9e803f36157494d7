/* Stream capture and graphs.
 *
 * A graph is the captured work, arguments and all, in one lane for each stream that took part. A
 * launch queues the lanes on streams of their own, so that its branches run in any order. */
#include "tests/simulator/driver/driver.h"

#include <stdlib.h>

struct CUgraph_st {
    Handle handle;
    Work *first, *last;
    int lanes;
    CUstream streams[MAX_LANES];
    Clock lengths;
    Clock tasks; /* up to each lane's last task, which the end of the capture must follow */

    bool capturing, spoiled;
    CUstreamCaptureMode mode;
    pthread_t thread;
    CUgraph next_capturing;
};

struct CUgraphExec_st {
    Handle handle;
    Work *first;
    int lanes;
    CUstream streams[MAX_LANES];
    Mark latest_launch;
};

static CUgraph captures;

CUresult capture_fail(CUgraph capture, CUresult status, const char *reason)
{
    sim_report("%s", reason);
    capture->spoiled = true;
    return status;
}

CUresult capture_check_none(void)
{
    for (CUgraph capture = captures; capture; capture = capture->next_capturing) {
        bool mine = pthread_equal(capture->thread, pthread_self());
        if (capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL ||
            (capture->mode == CU_STREAM_CAPTURE_MODE_THREAD_LOCAL && mine))
            return capture_fail(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                                "this call is not allowed during a capture");
    }
    return CUDA_SUCCESS;
}

static CUresult check_unspoiled(CUgraph capture)
{
    REQUIRE(!capture->spoiled, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED,
            "an earlier error spoiled the capture");
    return CUDA_SUCCESS;
}

static void join_capture(CUstream stream, CUgraph capture)
{
    if (capture->lanes == MAX_LANES)
        sim_abort("at most %d streams in a capture are simulated", MAX_LANES);
    stream->capture = capture;
    stream->lane = capture->lanes++;
    stream->clock = (Clock){0};
    capture->streams[stream->lane] = stream;
}

static Work *append(CUstream stream, Task task)
{
    CUgraph capture = stream->capture;
    Work *work = work_new(task);
    work->lane = stream->lane;
    *(capture->first ? &capture->last->next : &capture->first) = work;
    capture->last = work;
    stream->clock.seen[stream->lane] = ++capture->lengths.seen[stream->lane];
    return work;
}

CUresult capture_task(CUstream stream, Task task)
{
    CUgraph capture = stream->capture;
    TRY(check_unspoiled(capture));
    if (task.collective)
        return capture_fail(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                            "a captured collective can deadlock GPUs that share a process");
    append(stream, task);
    capture->tasks.seen[stream->lane] = capture->lengths.seen[stream->lane];
    return CUDA_SUCCESS;
}

CUresult capture_record(CUevent event, CUstream stream)
{
    TRY(check_unspoiled(stream->capture));
    event->capture = stream->capture;
    event->lane = stream->lane;
    event->clock = stream->clock;
    return CUDA_SUCCESS;
}

CUresult capture_wait(CUstream stream, CUevent event)
{
    if (!event->capture && !event->mark.stream)
        return check_unspoiled(stream->capture);
    if (!event->capture)
        return capture_fail(stream->capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
                            "a captured stream waits for an event from outside the capture");
    REQUIRE(event->capture->capturing, CUDA_ERROR_INVALID_VALUE,
            "the event was last recorded in a capture that has ended");
    REQUIRE(event->handle.context == driver_context, CUDA_ERROR_NOT_SUPPORTED,
            "captures that span GPUs are not simulated");
    if (!stream->capture)
        join_capture(stream, event->capture);
    if (stream->capture != event->capture)
        return capture_fail(stream->capture, CUDA_ERROR_STREAM_CAPTURE_MERGE,
                            "the event belongs to another capture");
    TRY(check_unspoiled(stream->capture));
    Work *work = append(stream, (Task){0});
    work->awaited_lane = event->lane;
    work->awaited.count = event->clock.seen[event->lane];
    for (int lane = 0; lane < MAX_LANES; lane++)
        stream->clock.seen[lane] = sim_max(stream->clock.seen[lane], event->clock.seen[lane]);
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode)
{
    ENTER(NEEDS_CONTEXT);
    TRY(handle_check_current(stream, HANDLE_STREAM));
    REQUIRE(!stream->capture, CUDA_ERROR_ILLEGAL_STATE, "the stream is already being captured");
    CUgraph capture = handle_new(HANDLE_GRAPH, sizeof *capture);
    capture->capturing = true;
    capture->mode = mode;
    capture->thread = pthread_self();
    capture->next_capturing = captures;
    captures = capture;
    join_capture(stream, capture);
    return CUDA_SUCCESS;
}

static void free_work(Work **first)
{
    while (*first) {
        Work *work = *first;
        *first = work->next;
        free(work);
    }
}

static void stop_capturing(CUgraph capture)
{
    CUgraph *link = &captures;
    while (*link != capture)
        link = &(*link)->next_capturing;
    *link = capture->next_capturing;
    capture->capturing = false;
    for (int lane = 0; lane < capture->lanes; lane++)
        capture->streams[lane]->capture = NULL;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph)
{
    ENTER(NEEDS_CONTEXT);
    TRY(handle_check_current(stream, HANDLE_STREAM));
    *graph = NULL;
    CUgraph capture = stream->capture;
    REQUIRE(capture, CUDA_ERROR_ILLEGAL_STATE, "the stream is not being captured");
    if (stream->lane)
        return capture_fail(capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED,
                            "the capture began in another stream");
    if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
        !pthread_equal(capture->thread, pthread_self()))
        return capture_fail(capture, CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD,
                            "the capture began on another thread");
    stop_capturing(capture);
    TRY(check_unspoiled(capture));
    for (int lane = 0; lane < capture->lanes; lane++)
        REQUIRE(stream->clock.seen[lane] >= capture->tasks.seen[lane],
                CUDA_ERROR_STREAM_CAPTURE_UNJOINED, "a forked stream has not rejoined");
    *graph = capture;
    return CUDA_SUCCESS;
}

static Work *copy_work(const Work *work)
{
    Work *copy = work_new(work->task);
    copy->call = work->call;
    copy->awaited = work->awaited;
    copy->lane = work->lane;
    copy->awaited_lane = work->awaited_lane;
    return copy;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *result, CUgraph graph, unsigned long long flags)
{
    ENTER(NEEDS_CONTEXT);
    TRY(handle_check_current(graph, HANDLE_GRAPH));
    REQUIRE(!flags, CUDA_ERROR_NOT_SUPPORTED, "instantiation flags are not simulated");
    CUgraphExec executable = handle_new(HANDLE_EXECUTABLE, sizeof *executable);
    executable->lanes = graph->lanes;
    for (int lane = 1; lane < graph->lanes; lane++)
        executable->streams[lane] = stream_new();
    Work **link = &executable->first;
    for (const Work *work = graph->first; work; work = work->next) {
        *link = copy_work(work);
        link = &(*link)->next;
    }
    *result = executable;
    return CUDA_SUCCESS;
}

CUresult cuGraphUpload(CUgraphExec executable, CUstream stream)
{
    ENTER(NEEDS_CONTEXT);
    TRY(handle_check_current(executable, HANDLE_EXECUTABLE));
    return handle_check_current(stream, HANDLE_STREAM);
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream)
{
    ENTER(NEEDS_CONTEXT);
    TRY(handle_check_current(executable, HANDLE_EXECUTABLE));
    TRY(handle_check_current(stream, HANDLE_STREAM));
    if (stream->capture)
        return capture_fail(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                            "a graph cannot be launched into a capture");
    /* Launches of one executable never overlap. */
    schedule_await(stream, executable->latest_launch);
    executable->streams[0] = stream;
    Clock start = {0};
    for (int lane = 0; lane < executable->lanes; lane++)
        start.seen[lane] = executable->streams[lane]->submitted;
    for (const Work *work = executable->first; work; work = work->next) {
        Work *copy = copy_work(work);
        if (!work->task.run) {
            copy->awaited.stream = executable->streams[work->awaited_lane];
            copy->awaited.count += start.seen[work->awaited_lane];
        }
        schedule_append(executable->streams[work->lane], copy);
    }
    executable->latest_launch = stream_mark(stream);
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph)
{
    ENTER(NEEDS_CONTEXT);
    TRY(handle_check(graph, HANDLE_GRAPH));
    free_work(&graph->first);
    graph->handle.kind = HANDLE_DESTROYED;
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable)
{
    ENTER(NEEDS_CONTEXT);
    TRY(handle_check(executable, HANDLE_EXECUTABLE));
    free_work(&executable->first);
    executable->handle.kind = HANDLE_DESTROYED;
    return CUDA_SUCCESS;
}
