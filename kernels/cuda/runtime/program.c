#include "kernels/cuda/runtime/program.h"

#include "kernels/cuda/runtime/launch_context.h"

#include <assert.h>
#include <stdio.h>

struct Program {
    Program *next;
    GpuStream *stream;
    Call *calls;
    int count;
    CUgraphExec graph;   /* once captured */
    bool awaits_capture; /* by capture_unrun */
    bool is_eager;       /* it has run, and will get no graph */
};

bool gpu_compile(Program **program, Device *device, const Call *calls, int count, Error *err)
{
    Gpu *gpu = (Gpu *)device;
    if (!gpu_enter(gpu, err))
        return false;
    Call *copies = ARENA_NEW(&gpu->arena, Call, count);
    LaunchContext context = {.gpu = gpu, .dry_run = true};
    for (int i = 0; i < count; i++) {
        copies[i] = calls[i];
        if (!launch_call(&context, &calls[i], err))
            return false;
        if (context.scratch_bytes > gpu->stream->workspace_needed)
            gpu->stream->workspace_needed = context.scratch_bytes;
    }
    Program compiled = {
        .next = gpu->programs, .stream = gpu->stream, .calls = copies, .count = count};
    *program = gpu->programs = arena_copy(&gpu->arena, &compiled, sizeof compiled);
    return true;
}

/* The workspace grows only if a program is compiled after others have run. Their graphs hold its
 * address, so they are dropped. */
static bool provide_workspace(Gpu *gpu, Error *err)
{
    GpuStream *stream = gpu->stream;
    if (stream->workspace_needed <= stream->workspace_bytes)
        return true;
    void *workspace = stream->workspace;
    if (workspace) {
        if (!gpu_wait_idle(gpu, err))
            return false;
        gpu_graphs_free(gpu);
        stream->workspace = NULL;
        stream->workspace_bytes = 0;
        if (!gpu_free(gpu, workspace, err))
            return false;
    }
    if (!gpu_allocate(&workspace, gpu, stream->workspace_needed, err))
        return false;
    stream->workspace = workspace;
    stream->workspace_bytes = stream->workspace_needed;
    return true;
}

static bool queue_calls(Gpu *gpu, const Program *program, Error *err)
{
    LaunchContext context = {.gpu = gpu, .workspace = gpu->stream->workspace};
    for (int i = 0; i < program->count; i++)
        if (!launch_call(&context, &program->calls[i], err))
            return false;
    return true;
}

static bool instantiate(Gpu *gpu, Program *program, CUgraph graph, Error *err)
{
    CUgraphExec executable;
    if (!DRIVER(err, cuGraphInstantiateWithFlags, &executable, graph, 0))
        return false;
    if (!DRIVER(err, cuGraphUpload, executable, gpu->stream->handle)) {
        driver.cuGraphExecDestroy(executable);
        return false;
    }
    program->graph = executable;
    return true;
}

/* A failure leaves the program without a graph, and the stream fit for use. */
static bool capture(Gpu *gpu, Program *program, CUstreamCaptureMode mode, Error *err)
{
    if (!DRIVER(err, cuStreamBeginCapture, gpu->stream->handle, mode))
        return false;
    bool queued = queue_calls(gpu, program, err);
    CUgraph graph = NULL;
    CUresult ended = driver.cuStreamEndCapture(gpu->stream->handle, &graph);
    bool captured = queued && driver_check(ended, "cuStreamEndCapture", err) &&
                    instantiate(gpu, program, graph, err);
    if (graph)
        driver.cuGraphDestroy(graph);
    return captured;
}

/* A library that has yet to run a kernel may load and allocate as it is captured, which only the
 * relaxed mode allows. */
static void capture_unrun(Gpu *gpu, Program *program)
{
    Error failure;
    if (program->awaits_capture && !capture(gpu, program, CU_STREAM_CAPTURE_MODE_RELAXED, &failure))
        snprintf(gpu->device.fallback_reason, sizeof gpu->device.fallback_reason,
                 "a CUDA graph could not be captured before its first run: %.180s",
                 failure.message);
    program->awaits_capture = false;
}

/* Loading code and making a graph can wait for another GPU of this process. In a collective, that
 * GPU waits for this one, so both are done before there is any, unless this GPU is alone. */
bool gpu_finish_compiling(Device *device, bool lazily, Error *err)
{
    Gpu *gpu = (Gpu *)device;
    if (!gpu_enter(gpu, err))
        return false;
    GpuStream *in_use = gpu->stream;
    for (Program *program = gpu->programs; program; program = program->next) {
        gpu->stream = program->stream;
        if (!provide_workspace(gpu, err))
            return false;
        program->awaits_capture = !program->graph && !program->is_eager && !gpu->options.graphs_off;
        if (!lazily)
            capture_unrun(gpu, program);
    }
    gpu->stream = in_use;
    return gpu_wait_idle(gpu, err);
}

static void warn_of_capture(Gpu *gpu, Error *failure)
{
    Device *device = &gpu->device;
    error_prefix(failure, "a CUDA graph could not be captured, so its kernels are launched one by "
                          "one, which is slower but gives the same result");
    snprintf(device->fallback_reason, sizeof device->fallback_reason, "%.255s", failure->message);
    if (device->warn && !gpu->has_warned_of_capture)
        device->warn(failure->message);
    gpu->has_warned_of_capture = true;
}

/* Loading a module may wait for this GPU while it holds a lock that a peer needs to join a
 * collective, so none of our collectives may be running then. */
static bool run_first(Gpu *gpu, Program *program, Error *err)
{
    if (!gpu_wait_idle(gpu, err) || !provide_workspace(gpu, err) || !queue_calls(gpu, program, err))
        return false;
    Error failure;
    if (!gpu->options.graphs_off &&
        !capture(gpu, program, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, &failure))
        warn_of_capture(gpu, &failure);
    program->is_eager = !program->graph;
    return true;
}

bool gpu_run(Device *device, Program *program, Error *err)
{
    Gpu *gpu = (Gpu *)device;
    assert(program->stream == gpu->stream);
    if (!gpu_enter(gpu, err))
        return false;
    if (program->awaits_capture && !provide_workspace(gpu, err))
        return false;
    capture_unrun(gpu, program);
    if (program->graph)
        return DRIVER(err, cuGraphLaunch, program->graph, gpu->stream->handle);
    return program->is_eager ? queue_calls(gpu, program, err) : run_first(gpu, program, err);
}

/* Before driver 550, which came with CUDA 12.4, each node of a graph takes 64 KiB. */
int64_t gpu_graph_bytes_per_call(void)
{
    enum { NODE_BYTES = 64 << 10, NODES_PER_CALL = 3 };
    return driver_version() < 12040 ? NODES_PER_CALL * NODE_BYTES : 0;
}

void gpu_graphs_free(Gpu *gpu)
{
    for (Program *program = gpu->programs; program; program = program->next) {
        if (program->graph)
            driver.cuGraphExecDestroy(program->graph);
        program->graph = NULL;
    }
}
