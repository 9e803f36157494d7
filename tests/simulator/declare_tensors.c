/* Tells the simulator where each call's tensors and scratch memory end, since they share
 * allocations with others. It then catches work that strays from them (driver/fences.c).
 *
 * The linker's --wrap puts these around the product's functions, in test_kernels and in
 * lockstep-fenced. With a real driver they declare nothing. */
#include "kernels/cuda/runtime/launch_context.h"
#include "kernels/cuda/runtime/probe.h"

#include <dlfcn.h>
#include <pthread.h>

static void (*sim_declare_tensor)(const void *data, size_t bytes);

static void find_simulator(void)
{
    void *library = dlopen(DRIVER_FILE, RTLD_NOW | RTLD_NOLOAD);
    if (library)
        sim_declare_tensor = dlsym(library, "sim_declare_tensor");
}

static void *declare(void *data, size_t bytes)
{
    if (sim_declare_tensor && data)
        sim_declare_tensor(data, bytes);
    return data;
}

static void declare_tensors(const Tensor *tensors, int count)
{
    for (int i = 0; i < count; i++)
        if (tensors[i].data)
            declare(tensors[i].data, shape_bytes(tensors[i].shape));
}

/* The last row of micro-batches' gradients may end with its elements, short of the stride. */
static Shape without_last_gap(const Call *call)
{
    Shape rows = call->in[0].shape;
    return SHAPE(rows.type, (rows.dims[0] - 1) * rows.dims[1] + shape_elements(call->out[0].shape));
}

// NOLINTBEGIN(bugprone-reserved-identifier): the names are the linker's
__typeof__(launch_call) __real_launch_call, __wrap_launch_call;
__typeof__(launch_scratch) __real_launch_scratch, __wrap_launch_scratch;
__typeof__(launch_transient_scratch) __real_launch_transient_scratch,
    __wrap_launch_transient_scratch;

bool __wrap_launch_call(LaunchContext *context, const Call *call, Error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_simulator);
    Call declared = *call;
    if ((call->kernel == KERNEL_ACCUMULATE || call->kernel == KERNEL_DEQUANTIZE) &&
        call->in[0].data)
        declared.in[0].shape = without_last_gap(call);
    declare_tensors(declared.in, MAX_INPUTS);
    declare_tensors(call->out, MAX_OUTPUTS);
    bool queued = __real_launch_call(context, call, err);
    if (sim_declare_tensor)
        sim_declare_tensor(NULL, 0);
    return queued;
}

void *__wrap_launch_scratch(LaunchContext *context, size_t bytes)
{
    return declare(__real_launch_scratch(context, bytes), bytes);
}

void *__wrap_launch_transient_scratch(LaunchContext *context, size_t bytes)
{
    return declare(__real_launch_transient_scratch(context, bytes), bytes);
}
// NOLINTEND(bugprone-reserved-identifier)
