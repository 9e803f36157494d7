#include "kernels/cuda/program.h"

#include "kernels/cuda/bounds.h"
#include "kernels/cuda/pass.h"

struct Program {
    Program *next;
    Call *calls;
    int count;
    CUgraphExec graph; /* once captured */
};

#define ENTRY(UPPER, lower) [KERNEL_##UPPER] = cuda_##lower##_kernel,
static CudaKernel *const kernels[] = {COMMON_KERNELS(ENTRY)};

static bool pass_call(Pass *pass, const Call *call, Error *err)
{
    pass->scratch_bytes = 0;
    pass->brief_bytes = 0;
    bounds_begin(call);
    bool queued = kernels[call->kernel](pass, call, err);
    bounds_end();
    if (!queued)
        return fail_within(err, "%s of %s", kernel_name(call->kernel),
                           shape_text(call->in[0].shape).text);
    return true;
}

bool gpu_compile(Program **program, Device *device, const Call *calls, int count, Error *err)
{
    Gpu *gpu = (Gpu *)device;
    if (!gpu_enter(gpu, err))
        return false;
    Call *copies = ARENA_NEW(&gpu->arena, Call, count);
    Pass pass = {.gpu = gpu, .rehearsal = true};
    for (int i = 0; i < count; i++) {
        copies[i] = calls[i];
        if (!pass_call(&pass, &calls[i], err))
            return false;
        if (pass.scratch_bytes > gpu->workspace_needed)
            gpu->workspace_needed = pass.scratch_bytes;
    }
    Program compiled = {.next = gpu->programs, .calls = copies, .count = count};
    *program = gpu->programs = arena_copy(&gpu->arena, &compiled, sizeof compiled);
    return true;
}

/* It grows only if a program is compiled after others have run. Their graphs hold its address. */
static bool provide_workspace(Gpu *gpu, Error *err)
{
    if (gpu->workspace_needed <= gpu->workspace_bytes)
        return true;
    void *workspace = gpu->workspace;
    if (workspace) {
        if (!gpu_wait_idle(gpu, err))
            return false;
        gpu_graphs_free(gpu);
        gpu->workspace = NULL;
        gpu->workspace_bytes = 0;
        if (!gpu_free(gpu, workspace, err))
            return false;
    }
    if (!gpu_allocate(&workspace, gpu, gpu->workspace_needed, err))
        return false;
    gpu->workspace = workspace;
    gpu->workspace_bytes = gpu->workspace_needed;
    return true;
}

static bool queue_calls(Gpu *gpu, const Program *program, Error *err)
{
    Pass pass = {.gpu = gpu, .workspace = gpu->workspace};
    for (int i = 0; i < program->count; i++)
        if (!pass_call(&pass, &program->calls[i], err))
            return false;
    return true;
}

/* A library that has yet to run a kernel may load and allocate as it is captured, which only the
 * relaxed mode allows. Should it still spoil such a capture, the program is left without a graph.
 * Neither mode restricts other ranks' threads. */
static bool capture(Gpu *gpu, Program *program, bool has_run, Error *err)
{
    if (!DRIVER(err, cuStreamBeginCapture, gpu->compute,
                has_run ? CU_STREAM_CAPTURE_MODE_THREAD_LOCAL : CU_STREAM_CAPTURE_MODE_RELAXED))
        return false;
    bool queued = queue_calls(gpu, program, err);
    CUgraph graph = NULL;
    CUresult ended = driver.cuStreamEndCapture(gpu->compute, &graph);
    if (!has_run && ended == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED)
        return true;
    bool captured = queued && driver_check(ended, "cuStreamEndCapture", err) &&
                    DRIVER(err, cuGraphInstantiateWithFlags, &program->graph, graph, 0) &&
                    DRIVER(err, cuGraphUpload, program->graph, gpu->compute);
    if (graph)
        driver.cuGraphDestroy(graph);
    return captured;
}

/* Loading code and making a graph can wait for another GPU of this process. In a collective, that
 * GPU waits for this one, so both are done before there is any. */
bool gpu_finish_compiling(Device *device, Error *err)
{
    Gpu *gpu = (Gpu *)device;
    if (!gpu_enter(gpu, err) || !provide_workspace(gpu, err))
        return false;
    for (Program *program = gpu->programs; program; program = program->next)
        if (!program->graph && !capture(gpu, program, false, err))
            return false;
    return gpu_wait_idle(gpu, err);
}

bool gpu_run(Device *device, Program *program, Error *err)
{
    Gpu *gpu = (Gpu *)device;
    if (!gpu_enter(gpu, err))
        return false;
    if (program->graph)
        return DRIVER(err, cuGraphLaunch, program->graph, gpu->compute);
    /* A load may wait for this GPU while it holds a lock that a peer needs to join a collective, so
     * none of ours may be running then. */
    return gpu_wait_idle(gpu, err) && provide_workspace(gpu, err) &&
           queue_calls(gpu, program, err) && capture(gpu, program, true, err);
}

void gpu_graphs_free(Gpu *gpu)
{
    for (Program *program = gpu->programs; program; program = program->next) {
        if (program->graph)
            driver.cuGraphExecDestroy(program->graph);
        program->graph = NULL;
    }
}
