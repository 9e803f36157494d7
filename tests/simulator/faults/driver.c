/* Faults in the use of streams, memory and kernels. */
#include "tests/simulator/faults/rig.h"
#include "tests/simulator/simulator.h"

static void missing_event(bool faulty)
{
    Rig rig = rig_open(0);
    for (int round = 0; round < ROUNDS; round++) {
        rig_hand_over(&rig, round, faulty);
        rig_expect(&rig, rig.b, (float)round);
    }
}

static void upload(const Rig *rig, const float *from, size_t bytes)
{
    MUST(cuMemcpyHtoDAsync((CUdeviceptr)rig->a, from, bytes, rig->stream));
}

static void missing_event_after_upload(bool faulty)
{
    Rig rig = rig_open(0);
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < VALUES; i++)
            rig.pinned[i] = (float)round;
        MUST(cuMemcpyHtoDAsync((CUdeviceptr)rig.a, rig.pinned, VALUES * sizeof(float), rig.side));
        if (!faulty)
            rig_order(&rig, rig.side, rig.stream);
        rig_launch(&rig, "copy", rig.stream, (Arguments){.data = {rig.b, rig.a}});
        rig_expect(&rig, rig.b, (float)round);
    }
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
    rig_fill(&rig, rig.stream, faulty ? pageable : rig.pinned, 1);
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
    rig_fill(&rig, rig.stream, rig.a, 1);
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

static void freed_memory(bool faulty)
{
    Rig rig = rig_open(0);
    MUST(cuMemFree((CUdeviceptr)rig.b));
    rig_fill(&rig, rig.stream, faulty ? rig.b : rig.a, 1);
    MUST(cuCtxSynchronize());
}

static void default_stream(bool faulty)
{
    Rig rig = rig_open(0);
    rig_fill(&rig, faulty ? NULL : rig.stream, rig.a, 1);
}

static void no_context(bool faulty)
{
    Rig rig = rig_open(0);
    if (faulty)
        MUST(cuCtxSetCurrent(NULL));
    rig_fill(&rig, rig.stream, rig.a, 1);
}

static void run_kernel(const char *name, bool faulty)
{
    Rig rig = rig_open(0);
    rig_launch(&rig, name, rig.stream, (Arguments){.value = 7, .faulty = faulty, .data.to = rig.a});
    rig_expect(&rig, rig.a, 7);
}

/* Two tensors lie back to back and hold 1, so only a gap between them can show an overrun. */
static void copy_between_neighbours(int to, int from)
{
    Rig rig = rig_open(0);
    float *arena = rig_allocate(sizeof(float) * 3 * VALUES);
    float *tensors[] = {arena + 1, arena + 1 + VALUES};
    for (int i = 0; i < SIM_COUNT(tensors); i++) {
        sim_declare_tensor(tensors[i], VALUES * sizeof(float));
        rig_fill(&rig, rig.stream, tensors[i], 1);
    }
    rig_launch(&rig, "copy", rig.stream, (Arguments){.data = {tensors[0] + to, tensors[0] + from}});
    for (int i = 0; i < SIM_COUNT(tensors); i++)
        rig_expect(&rig, tensors[i], 1);
}

static void write_to_next_tensor(bool faulty)
{
    copy_between_neighbours(faulty, VALUES);
}

static void read_of_next_tensor(bool faulty)
{
    copy_between_neighbours(VALUES, faulty);
}

static void pointer_before_tensor(bool faulty)
{
    copy_between_neighbours(VALUES, -faulty);
}

static void copy_into_next_tensor(bool faulty)
{
    Rig rig = rig_open(0);
    sim_declare_tensor(rig.a, sizeof(float));
    sim_declare_tensor(rig.a + 1, sizeof(float));
    upload(&rig, rig.pinned, sizeof(float) + faulty);
}

/* AddressSanitizer sees a stray access before the simulator can. */
#ifdef SANITIZED_ADDRESSES
#define STRAY(symptom) "use-after-poison"
#else
#define STRAY(symptom) symptom
#endif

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
    {"missing event after an upload", missing_event_after_upload, "wrong value"},
    {"host buffer reused", host_buffer_reused, "wrong value 2"},
    {"pageable copy", pageable_copy, "not within pinned memory"},
    {"pageable argument", pageable_argument, "byte 8 of the arguments is to pageable memory"},
    {"copy past the end", copy_past_end, "leaves its allocation"},
    {"unset memory", unset_memory, "wrong value nan"},
    {"host read", host_read, "following a device address"},
    {"wrong device", wrong_device, "belongs to GPU 1, not to GPU 0"},
    {"freed memory", freed_memory, "is to freed memory"},
    {"default stream", default_stream, "use a non-blocking one"},
    {"no context", no_context, "error 201"},
    {"read after write", read_after_write, "wrong value"},
    {"write after read", write_after_read, "wrong value 0"},
    {"unset shared memory", unset_shared, "wrong value nan"},
    {"divergent barrier", divergent_barrier, "divergent barrier"},
    {"divergent shuffle", divergent_shuffle, "divergent shuffle"},
    {"overrun", overrun, "outside every allocation"},
    {"write to the next tensor", write_to_next_tensor, STRAY("at byte 8192 of 8192")},
    {"pointer before its tensor", pointer_before_tensor, "is to no tensor of the call"},
    {"read of the next tensor", read_of_next_tensor, STRAY("wrong value -nan at 2047")},
    {"copy into the next tensor", copy_into_next_tensor, "leaves its tensor"},
    {"misaligned", misaligned, "not aligned to 16 bytes"},
    {0},
};
