#include "kernels/cuda/program.h"

#include "kernels/cuda/pass.h"

struct Program {
    Program *next;
    Call *calls;
    int count;
    char *workspace;
    CUgraphExec graph; /* after the first run */
};

#define ENTRY(UPPER, lower) cuda_##lower##_kernel,
static CudaKernel *const kernels[] = {KERNELS(ENTRY)};

static bool pass_call(Pass *pass, const Call *call, Error *err)
{
    pass->scratch_bytes = 0;
    pass->brief_bytes = 0;
    if (!kernels[call->kernel](pass, call, err))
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
    size_t needed = 0;
    for (int i = 0; i < count; i++) {
        copies[i] = calls[i];
        if (!pass_call(&pass, &calls[i], err))
            return false;
        if (pass.scratch_bytes > needed)
            needed = pass.scratch_bytes;
    }
    /* Earlier programs keep the smaller workspace: their graphs may hold its address. Growing by
     * half keeps the total small when each of many programs needs a little more than the last. */
    if (needed > gpu->workspace_bytes) {
        needed =
            larger((int64_t)needed, (int64_t)(gpu->workspace_bytes + gpu->workspace_bytes / 2));
        void *workspace;
        if (!gpu_allocate(&workspace, gpu, needed, err))
            return false;
        gpu->workspace = workspace;
        gpu->workspace_bytes = needed;
    }
    Program compiled = {
        .next = gpu->programs, .calls = copies, .count = count, .workspace = gpu->workspace};
    *program = gpu->programs = arena_copy(&gpu->arena, &compiled, sizeof compiled);
    return true;
}

static bool queue_calls(Gpu *gpu, const Program *program, Error *err)
{
    Pass pass = {.gpu = gpu, .workspace = program->workspace};
    for (int i = 0; i < program->count; i++)
        if (!pass_call(&pass, &program->calls[i], err))
            return false;
    return true;
}

/* Thread-local mode leaves other ranks' threads free to call what a capture forbids. */
static bool capture(Gpu *gpu, Program *program, Error *err)
{
    if (!DRIVER(err, cuStreamBeginCapture, gpu->compute, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL))
        return false;
    bool queued = queue_calls(gpu, program, err);
    CUgraph graph = NULL;
    CUresult ended = driver.cuStreamEndCapture(gpu->compute, &graph);
    bool captured = queued && driver_check(ended, "cuStreamEndCapture", err) &&
                    DRIVER(err, cuGraphInstantiateWithFlags, &program->graph, graph, 0);
    if (graph)
        driver.cuGraphDestroy(graph);
    return captured;
}

bool gpu_run(Device *device, Program *program, Error *err)
{
    Gpu *gpu = (Gpu *)device;
    if (!gpu_enter(gpu, err))
        return false;
    if (program->graph)
        return DRIVER(err, cuGraphLaunch, program->graph, gpu->compute);
    /* The libraries load kernels on first use. A load may wait for this GPU while it holds a lock
     * that a peer needs to join a collective, so none of ours may be running then. */
    return gpu_wait_idle(gpu, err) && queue_calls(gpu, program, err) && capture(gpu, program, err);
}

void gpu_programs_free(Gpu *gpu)
{
    for (Program *program = gpu->programs; program; program = program->next)
        if (program->graph)
            driver.cuGraphExecDestroy(program->graph);
}
