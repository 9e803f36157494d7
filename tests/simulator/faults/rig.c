#include "tests/simulator/faults/rig.h"

void *rig_allocate(size_t bytes)
{
    CUdeviceptr address;
    MUST(cuMemAlloc(&address, bytes));
    return (void *)address; /* NOLINT(performance-no-int-to-ptr): the driver's type */
}

Rig rig_open(int ordinal)
{
    static const uint64_t fatbin_header = 0xba55ed50;
    Rig rig;
    CUdevice device;
    CUcontext context;
    MUST(cuInit(0));
    MUST(cuDeviceGet(&device, ordinal));
    MUST(cuDevicePrimaryCtxRetain(&context, device));
    MUST(cuCtxSetCurrent(context));
    MUST(cuModuleLoadData(&rig.module, &fatbin_header));
    MUST(cuStreamCreate(&rig.stream, CU_STREAM_NON_BLOCKING));
    MUST(cuStreamCreate(&rig.side, CU_STREAM_NON_BLOCKING));
    MUST(cuEventCreate(&rig.event, CU_EVENT_DISABLE_TIMING));
    MUST(cuMemHostAlloc((void **)&rig.pinned, VALUES * sizeof(float), 0));
    rig.a = rig_allocate(VALUES * sizeof(float));
    rig.b = rig_allocate(VALUES * sizeof(float));
    return rig;
}

void rig_launch(const Rig *rig, const char *kernel, CUstream stream, Arguments arguments)
{
    CUfunction function;
    MUST(cuModuleGetFunction(&function, rig->module, kernel));
    MUST(cuLaunchKernel(function, BLOCKS, 1, 1, THREADS, 1, 1, 0, stream, (void *[]){&arguments},
                        NULL));
}

void rig_expect(const Rig *rig, const float *data, float value)
{
    MUST(cuMemcpyDtoHAsync(rig->pinned, (CUdeviceptr)data, VALUES * sizeof(float), rig->stream));
    MUST(cuStreamSynchronize(rig->stream));
    for (int i = 0; i < VALUES; i++)
        EXPECT(rig->pinned[i] == value, "wrong value %g at %d\n", rig->pinned[i], i);
}

void rig_fill(const Rig *rig, CUstream stream, float *to, int value)
{
    rig_launch(rig, "fill", stream, (Arguments){.value = value, .data.to = to});
}

void rig_order(const Rig *rig, CUstream earlier, CUstream later)
{
    MUST(cuEventRecord(rig->event, earlier));
    MUST(cuStreamWaitEvent(later, rig->event, 0));
}

void rig_hand_over(const Rig *rig, int value, bool faulty)
{
    rig_order(rig, rig->stream, rig->side);
    rig_fill(rig, rig->side, rig->a, value);
    if (!faulty)
        rig_order(rig, rig->side, rig->stream);
    rig_launch(rig, "copy", rig->stream, (Arguments){.data = {rig->b, rig->a}});
}
