/* Faults in stream capture. Error 906 needs the default stream, which is refused outright. */
#include "tests/simulator/faults/rig.h"

#include <pthread.h>

static void begin_capture(const Rig *rig)
{
    MUST(cuStreamBeginCapture(rig->stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
}

static CUgraphExec launch_capture(const Rig *rig)
{
    CUgraph graph;
    CUgraphExec executable;
    MUST(cuStreamEndCapture(rig->stream, &graph));
    MUST(cuGraphInstantiateWithFlags(&executable, graph, 0));
    MUST(cuGraphDestroy(graph));
    MUST(cuGraphLaunch(executable, rig->stream));
    return executable;
}

static void missing_event_in_graph(bool faulty)
{
    Rig rig = rig_open(0);
    for (int round = 0; round < ROUNDS; round++) {
        begin_capture(&rig);
        rig_hand_over(&rig, round, faulty);
        rig_order(&rig, rig.side, rig.stream);
        launch_capture(&rig);
        rig_expect(&rig, rig.b, (float)round);
    }
}

static void unjoined_capture(bool faulty)
{
    Rig rig = rig_open(0);
    begin_capture(&rig);
    rig_hand_over(&rig, 1, faulty);
    launch_capture(&rig);
}

static void wait_in_capture(bool faulty)
{
    Rig rig = rig_open(0);
    begin_capture(&rig);
    rig_fill(&rig, rig.stream, rig.a, 1);
    if (faulty)
        cuStreamSynchronize(rig.side);
    launch_capture(&rig);
    rig_expect(&rig, rig.a, 1);
}

/* A value that changes must reach a graph through memory. */
static void frozen_scalar(bool faulty)
{
    Rig rig = rig_open(0);
    CUgraphExec step = NULL;
    for (int value = 1; value <= 2; value++) {
        rig_fill(&rig, rig.stream, rig.a, value);
        if (step) {
            MUST(cuGraphLaunch(step, rig.stream));
        } else {
            begin_capture(&rig);
            rig_launch(&rig, faulty ? "fill" : "copy", rig.stream,
                       (Arguments){.value = value, .data = {rig.b, rig.a}});
            step = launch_capture(&rig);
        }
        rig_expect(&rig, rig.b, (float)value);
    }
}

static void allocation_in_capture(bool faulty)
{
    Rig rig = rig_open(0);
    begin_capture(&rig);
    if (!faulty)
        launch_capture(&rig);
    rig_allocate(1);
}

static void merged_captures(bool faulty)
{
    Rig rig = rig_open(0);
    begin_capture(&rig);
    if (faulty)
        MUST(cuStreamBeginCapture(rig.side, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    rig_order(&rig, rig.stream, rig.side);
}

static void ended_in_fork(bool faulty)
{
    Rig rig = rig_open(0);
    begin_capture(&rig);
    rig_hand_over(&rig, 1, false);
    CUgraph graph;
    MUST(cuStreamEndCapture(faulty ? rig.side : rig.stream, &graph));
}

static void outside_event(bool faulty)
{
    Rig rig = rig_open(0);
    rig_fill(&rig, rig.side, rig.a, 1);
    if (!faulty)
        rig_order(&rig, rig.side, rig.stream);
    begin_capture(&rig);
    if (faulty)
        rig_order(&rig, rig.side, rig.stream);
    launch_capture(&rig);
}

static void captured_event(bool faulty)
{
    Rig rig = rig_open(0);
    begin_capture(&rig);
    MUST(cuEventRecord(rig.event, rig.stream));
    launch_capture(&rig);
    if (!faulty)
        MUST(cuEventRecord(rig.event, rig.stream));
    MUST(cuEventSynchronize(rig.event));
}

static void *finish_capture(void *rig)
{
    CUcontext context;
    MUST(cuDevicePrimaryCtxRetain(&context, 0));
    MUST(cuCtxSetCurrent(context));
    launch_capture(rig);
    return NULL;
}

static void ended_on_other_thread(bool faulty)
{
    Rig rig = rig_open(0);
    MUST(cuStreamBeginCapture(rig.stream, faulty ? CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
                                                 : CU_STREAM_CAPTURE_MODE_RELAXED));
    pthread_t thread;
    MUST(pthread_create(&thread, NULL, finish_capture, &rig));
    MUST(pthread_join(thread, NULL));
}

const Scenario capture_scenarios[] = {
    {"missing event in a graph", missing_event_in_graph, "wrong value"},
    {"unjoined capture", unjoined_capture, "error 904"},
    {"wait in a capture", wait_in_capture, "error 901"},
    {"frozen scalar", frozen_scalar, "wrong value 1"},
    {"allocation in a capture", allocation_in_capture, "error 900"},
    {"merged captures", merged_captures, "error 902"},
    {"capture ended in a fork", ended_in_fork, "error 903"},
    {"event from outside a capture", outside_event, "error 905"},
    {"wait for a captured event", captured_event, "error 907"},
    {"capture ended on another thread", ended_on_other_thread, "error 908"},
    {0},
};
