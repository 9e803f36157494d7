#include "kernels/cuda/pass.h"

#include "kernels/cuda/bounds.h"

#include <stdio.h>
#include <string.h>

typedef struct Plan {
    struct Plan *next;
    const PlanKind *kind;
    Call call;
    void *state;
} Plan;

/* Looking a kernel up is what loads it. */
bool pass_launch(const Pass *pass, const char *name, int64_t blocks, void *arguments, Error *err)
{
    CUfunction function;
    if (!DRIVER(err, cuModuleGetFunction, &function, pass->gpu->module, name))
        return fail_within(err, "%s", name);
    return pass->rehearsal || !blocks ||
           DRIVER(err, cuLaunchKernel, function, blocks, 1, 1, BLOCK_THREADS, 1, 1, 0,
                  pass->gpu->compute, &arguments, NULL);
}

bool pass_launch_packed(const Pass *pass, const char *name, Packing packing, int64_t blocks,
                        void *arguments, Error *err)
{
    char form[64];
    snprintf(form, sizeof form, "%s_%sx%u", name, type_name(packing.type), packing.width);
    return pass_launch(pass, form, blocks, arguments, err);
}

bool pass_launch_packs(const Pass *pass, const char *name, Packing packing, int64_t elements,
                       void *arguments, Error *err)
{
    return pass_launch_packed(pass, name, packing, blocks_for(elements / packing.width), arguments,
                              err);
}

bool pass_launch_tiles(const Pass *pass, const char *name, Tiling tiling, void *arguments,
                       Error *err)
{
    int64_t blocks = (int64_t)tiling.groups * tiling.slices * tiling.strips;
    return pass_launch_packed(pass, name, tiling.packing, blocks, arguments, err);
}

void *pass_scratch(Pass *pass, size_t bytes)
{
    size_t offset = pass->scratch_bytes;
    pass->scratch_bytes += round_up((int64_t)bytes, TENSOR_ALIGNMENT);
    void *scratch = pass->rehearsal || !bytes ? NULL : pass->workspace + offset;
    bounds_add(scratch, bytes);
    return scratch;
}

void *pass_brief_scratch(Pass *pass, size_t bytes)
{
    if (bytes > pass->brief_bytes) {
        pass->brief = pass_scratch(pass, bytes);
        pass->brief_bytes = bytes;
    }
    return bytes ? pass->brief : NULL;
}

static bool same_shapes(const Tensor *a, const Tensor *b, int count)
{
    for (int i = 0; i < count; i++)
        if (!a[i].data != !b[i].data || (a[i].data && !shape_equal(a[i].shape, b[i].shape)))
            return false;
    return true;
}

static bool plan_serves(const Plan *plan, const PlanKind *kind, const Call *call)
{
    return plan->kind == kind && plan->call.kernel == call->kernel &&
           plan->call.tf32 == call->tf32 &&
           memcmp(plan->call.parameters, call->parameters, kind->parameter_bytes) == 0 &&
           same_shapes(plan->call.in, call->in, MAX_INPUTS) &&
           same_shapes(plan->call.out, call->out, MAX_OUTPUTS);
}

static Plan **plan_bucket(Gpu *gpu, const PlanKind *kind, const Call *call)
{
    const uint8_t *bytes = call->parameters;
    uint64_t hash = call->in[0].shape.dims[0];
    for (size_t i = 0; i < kind->parameter_bytes; i++)
        hash = hash * 31 + bytes[i];
    return &gpu->plans[hash % PLAN_BUCKETS];
}

const void *pass_plan(const Pass *pass, const PlanKind *kind, const Call *call, Error *err)
{
    Gpu *gpu = pass->gpu;
    Plan **bucket = plan_bucket(gpu, kind, call);
    for (const Plan *plan = *bucket; plan; plan = plan->next)
        if (plan_serves(plan, kind, call))
            return plan->state;

    Plan plan = {*bucket, kind, *call, arena_allocate(&gpu->arena, kind->state_bytes)};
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
        for (Plan *plan = gpu->plans[i]; plan; plan = plan->next)
            plan->kind->release(plan->state);
}
