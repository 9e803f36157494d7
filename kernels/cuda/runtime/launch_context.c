#include "kernels/cuda/runtime/launch_context.h"

#include <stdio.h>
#include <string.h>

typedef struct LibraryPlan {
    struct LibraryPlan *next;
    const PlanKind *kind;
    Call call;
    void *state;
} LibraryPlan;

#define ENTRY(UPPER, lower) [KERNEL_##UPPER] = cuda_##lower##_kernel,
static CudaKernel *const kernels[] = {COMMON_KERNELS(ENTRY)};

bool launch_call(LaunchContext *context, const Call *call, Error *err)
{
    context->scratch_bytes = 0;
    context->transient_bytes = 0;
    if (!kernels[call->kernel](context, call, err))
        return fail_within(err, "%s of %s", kernel_name(call->kernel),
                           shape_text(call->in[0].shape).text);
    return true;
}

/* Looking a kernel up is what loads it. */
bool launch_kernel(const LaunchContext *context, const char *name, int64_t blocks, void *arguments,
                   Error *err)
{
    CUfunction function;
    if (!DRIVER(err, cuModuleGetFunction, &function, context->gpu->module, name))
        return fail_within(err, "%s", name);
    return context->dry_run || !blocks ||
           DRIVER(err, cuLaunchKernel, function, blocks, 1, 1, BLOCK_THREADS, 1, 1, 0,
                  context->gpu->stream->handle, &arguments, NULL);
}

bool launch_variant(const LaunchContext *context, const char *name, VectorFormat format,
                    int64_t blocks, void *arguments, Error *err)
{
    char variant[64];
    snprintf(variant, sizeof variant, "%s_%sx%u", name, type_name(format.type), format.width);
    return launch_kernel(context, variant, blocks, arguments, err);
}

bool launch_elementwise(const LaunchContext *context, const char *name, VectorFormat format,
                        int64_t elements, void *arguments, Error *err)
{
    return launch_variant(context, name, format, blocks_for(elements / format.width), arguments,
                          err);
}

bool launch_tiles(const LaunchContext *context, const char *name, Tiling tiling, void *arguments,
                  Error *err)
{
    int64_t blocks = (int64_t)tiling.groups * tiling.slices * tiling.column_tiles;
    return launch_variant(context, name, tiling.format, blocks, arguments, err);
}

void *launch_scratch(LaunchContext *context, size_t bytes)
{
    size_t offset = context->scratch_bytes;
    context->scratch_bytes += round_up((int64_t)bytes, TENSOR_ALIGNMENT);
    return context->dry_run || !bytes ? NULL : context->workspace + offset;
}

void *launch_transient_scratch(LaunchContext *context, size_t bytes)
{
    if (bytes > context->transient_bytes) {
        context->transient = launch_scratch(context, bytes);
        context->transient_bytes = bytes;
    }
    return bytes ? context->transient : NULL;
}

static bool same_shapes(const Tensor *a, const Tensor *b, int count)
{
    for (int i = 0; i < count; i++)
        if (!a[i].data != !b[i].data || (a[i].data && !shape_equal(a[i].shape, b[i].shape)))
            return false;
    return true;
}

static bool plan_serves(const LibraryPlan *plan, const PlanKind *kind, const Call *call)
{
    return plan->kind == kind && plan->call.kernel == call->kernel &&
           plan->call.tf32 == call->tf32 &&
           memcmp(plan->call.parameters, call->parameters, kind->parameter_bytes) == 0 &&
           same_shapes(plan->call.in, call->in, MAX_INPUTS) &&
           same_shapes(plan->call.out, call->out, MAX_OUTPUTS);
}

static LibraryPlan **plan_bucket(Gpu *gpu, const PlanKind *kind, const Call *call)
{
    const uint8_t *bytes = call->parameters;
    uint64_t hash = call->in[0].shape.dims[0];
    for (size_t i = 0; i < kind->parameter_bytes; i++)
        hash = hash * 31 + bytes[i];
    return &gpu->plans[hash % PLAN_BUCKETS];
}

const void *launch_plan(const LaunchContext *context, const PlanKind *kind, const Call *call,
                        Error *err)
{
    Gpu *gpu = context->gpu;
    LibraryPlan **bucket = plan_bucket(gpu, kind, call);
    for (const LibraryPlan *plan = *bucket; plan; plan = plan->next)
        if (plan_serves(plan, kind, call))
            return plan->state;

    LibraryPlan plan = {*bucket, kind, *call, arena_allocate(&gpu->arena, kind->state_bytes)};
    plan.call.parameters = arena_copy(&gpu->arena, call->parameters, kind->parameter_bytes);
    if (!kind->prepare(plan.state, gpu, call, err)) {
        kind->release(plan.state);
        return NULL;
    }
    *bucket = arena_copy(&gpu->arena, &plan, sizeof plan);
    return plan.state;
}

void plans_free(Gpu *gpu)
{
    for (int i = 0; i < PLAN_BUCKETS; i++)
        for (LibraryPlan *plan = gpu->plans[i]; plan; plan = plan->next)
            plan->kind->release(plan->state);
}
