/* Faults in the use of streams, memory, capture and kernels. */
#include "tests/simulator/faults/rig.h"

static void fill(const Rig *rig, CUstream stream, float *to, int value)
{
    rig_launch(rig, "fill", stream, (Arguments){.value = value, .data.to = to});
}

static void order(const Rig *rig, CUstream earlier, CUstream later)
{
    MUST(cuEventRecord(rig->event, earlier));
    MUST(cuStreamWaitEvent(later, rig->event, 0));
}

/* Fills a on the side stream, and copies it to b on the main one. */
static void hand_over(const Rig *rig, int value, bool faulty)
{
    order(rig, rig->stream, rig->side);
    fill(rig, rig->side, rig->a, value);
    if (!faulty)
        order(rig, rig->side, rig->stream);
    rig_launch(rig, "copy", rig->stream, (Arguments){.data = {rig->b, rig->a}});
}

static void begin_capture(const Rig *rig)
{
    MUST(cuStreamBeginCapture(rig->stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
}

static void launch_capture(const Rig *rig)
{
    CUgraph graph;
    CUgraphExec executable;
    MUST(cuStreamEndCapture(rig->stream, &graph));
    MUST(cuGraphInstantiateWithFlags(&executable, graph, 0));
    MUST(cuGraphDestroy(graph));
    MUST(cuGraphLaunch(executable, rig->stream));
}

/* One order of the streams is right by luck, so races are run several times. */
enum { ROUNDS = 32 };

static void missing_event(bool faulty)
{
    Rig rig = rig_open(0);
    for (int round = 0; round < ROUNDS; round++) {
        hand_over(&rig, round, faulty);
        rig_expect(&rig, rig.b, (float)round);
    }
}

static void missing_event_in_graph(bool faulty)
{
    Rig rig = rig_open(0);
    for (int round = 0; round < ROUNDS; round++) {
        begin_capture(&rig);
        hand_over(&rig, round, faulty);
        order(&rig, rig.side, rig.stream);
        launch_capture(&rig);
        rig_expect(&rig, rig.b, (float)round);
    }
}

static void unjoined_capture(bool faulty)
{
    Rig rig = rig_open(0);
    begin_capture(&rig);
    hand_over(&rig, 1, faulty);
    launch_capture(&rig);
}

static void wait_in_capture(bool faulty)
{
    Rig rig = rig_open(0);
    begin_capture(&rig);
    fill(&rig, rig.stream, rig.a, 1);
    if (faulty)
        cuStreamSynchronize(rig.side);
    launch_capture(&rig);
    rig_expect(&rig, rig.a, 1);
}

static void upload(const Rig *rig, const float *from, size_t bytes)
{
    MUST(cuMemcpyHtoDAsync((CUdeviceptr)rig->a, from, bytes, rig->stream));
}

static void host_buffer_reused(bool faulty)
{
    Rig rig = rig_open(0);
    for (int i = 0; i < VALUES; i++)
        rig.pinned[i] = 1;
    upload(&rig, rig.pinned, VALUES * sizeof(float));
    if (!faulty)
        MUST(cuStreamSynchronize(rig.stream));
    rig.pinned[0] = 2;
    rig_expect(&rig, rig.a, 1);
}

static void pageable_copy(bool faulty)
{
    Rig rig = rig_open(0);
    float pageable = 1;
    upload(&rig, faulty ? &pageable : rig.pinned, sizeof pageable);
}

static void pageable_argument(bool faulty)
{
    static float pageable[VALUES];
    Rig rig = rig_open(0);
    fill(&rig, rig.stream, faulty ? pageable : rig.pinned, 1);
    MUST(cuCtxSynchronize());
}

static void copy_past_end(bool faulty)
{
    Rig rig = rig_open(0);
    rig.a += faulty;
    upload(&rig, rig.pinned, VALUES * sizeof(float));
}

static void unset_memory(bool faulty)
{
    Rig rig = rig_open(0);
    if (!faulty)
        MUST(cuMemsetD8Async((CUdeviceptr)rig.a, 0, VALUES * sizeof(float), rig.stream));
    rig_expect(&rig, rig.a, 0);
}

static void host_read(bool faulty)
{
    Rig rig = rig_open(0);
    fill(&rig, rig.stream, rig.a, 1);
    rig_expect(&rig, rig.a, 1);
    EXPECT(*(faulty ? rig.a : rig.pinned) == 1, "wrong value\n");
}

static void wrong_device(bool faulty)
{
    Rig other = rig_open(1);
    Rig rig = rig_open(0);
    rig_launch(&rig, "fill", rig.stream,
               (Arguments){.data.to = faulty ? other.a : rig.a, .number = (uintptr_t)other.a});
    MUST(cuCtxSynchronize());
}

static void no_context(bool faulty)
{
    Rig rig = rig_open(0);
    if (faulty)
        MUST(cuCtxSetCurrent(NULL));
    fill(&rig, rig.stream, rig.a, 1);
}

static void run_kernel(const char *name, bool faulty)
{
    Rig rig = rig_open(0);
    rig_launch(&rig, name, rig.stream, (Arguments){.value = 7, .faulty = faulty, .data.to = rig.a});
    rig_expect(&rig, rig.a, 7);
}

#define KERNEL_SCENARIO(name)      \
    static void name(bool faulty)  \
    {                              \
        run_kernel(#name, faulty); \
    }

KERNEL_SCENARIO(read_after_write)
KERNEL_SCENARIO(write_after_read)
KERNEL_SCENARIO(unset_shared)
KERNEL_SCENARIO(divergent_barrier)
KERNEL_SCENARIO(divergent_shuffle)
KERNEL_SCENARIO(overrun)
KERNEL_SCENARIO(misaligned)

const Scenario driver_scenarios[] = {
    {"missing event", missing_event, "wrong value"},
    {"missing event in a graph", missing_event_in_graph, "wrong value"},
    {"unjoined capture", unjoined_capture, "error 904"},
    {"wait in a capture", wait_in_capture, "error 901"},
    {"host buffer reused", host_buffer_reused, "wrong value 2"},
    {"pageable copy", pageable_copy, "not within pinned memory"},
    {"pageable argument", pageable_argument, "byte 8 of the arguments is to pageable memory"},
    {"copy past the end", copy_past_end, "leaves its allocation"},
    {"unset memory", unset_memory, "wrong value nan"},
    {"host read", host_read, "following a device address"},
    {"wrong device", wrong_device, "belongs to GPU 1, not to GPU 0"},
    {"no context", no_context, "error 201"},
    {"read after write", read_after_write, "wrong value"},
    {"write after read", write_after_read, "wrong value 0"},
    {"unset shared memory", unset_shared, "wrong value nan"},
    {"divergent barrier", divergent_barrier, "divergent barrier"},
    {"divergent shuffle", divergent_shuffle, "divergent shuffle"},
    {"overrun", overrun, "outside every allocation"},
    {"misaligned", misaligned, "not aligned to 16 bytes"},
    {0},
};
