/* Faults in the use of NCCL, by two ranks that are separate processes. */
#include "tests/simulator/faults/rig.h"

#include <nccl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* Several of the pieces in which the stand-in moves data, and not a whole number of them. */
enum { RANKS = 2, SLICE = 300001, COUNT = RANKS * SLICE };

typedef struct Rank {
    int index;
    Rig rig;
    ncclComm_t comm;
    int64_t *values, *host;
} Rank;

static void settle(const Rank *rank, ncclResult_t state)
{
    while (state == ncclInProgress)
        MUST(ncclCommGetAsyncError(rank->comm, &state));
    MUST(state);
}

/* Returns twice. Element i starts as i * (rank + 1). */
static Rank start_ranks(bool share_gpu)
{
    ncclUniqueId id;
    MUST(ncclGetUniqueId(&id));
    pid_t child = fork();
    EXPECT(child >= 0, "cannot fork\n");
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    Rank rank = {.index = child == 0};
    rank.rig = rig_open(share_gpu ? 0 : rank.index);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    settle(&rank, ncclCommInitRankConfig(&rank.comm, RANKS, id, rank.index, &config));

    rank.values = rig_allocate(COUNT * sizeof(int64_t));
    MUST(cuMemHostAlloc((void **)&rank.host, COUNT * sizeof(int64_t), 0));
    for (int64_t i = 0; i < COUNT; i++)
        rank.host[i] = i * (rank.index + 1);
    MUST(cuMemcpyHtoDAsync((CUdeviceptr)rank.values, rank.host, COUNT * sizeof(int64_t),
                           rank.rig.stream));
    return rank;
}

static void end_ranks(const Rank *rank)
{
    MUST(ncclCommAbort(rank->comm));
    MUST(cuCtxSynchronize());
    int ending;
    EXPECT(rank->index || (wait(&ending) > 0 && ending == 0), "rank 1 failed\n");
}

static void expect_sums(const Rank *rank)
{
    MUST(cuMemcpyDtoHAsync(rank->host, (CUdeviceptr)rank->values, COUNT * sizeof(int64_t),
                           rank->rig.stream));
    MUST(cuStreamSynchronize(rank->rig.stream));
    for (int64_t i = 0; i < COUNT; i++)
        EXPECT(rank->host[i] == 3 * i, "wrong sum at %ld\n", i);
    end_ranks(rank);
}

static ncclResult_t all_reduce(const Rank *rank, size_t count)
{
    return ncclAllReduce(rank->values, rank->values, count, ncclInt64, ncclSum, rank->comm,
                         rank->rig.stream);
}

static int64_t *slice(const Rank *rank, int owner)
{
    return rank->values + (ptrdiff_t)owner * SLICE;
}

static void gather(const Rank *rank)
{
    settle(rank, ncclAllGather(slice(rank, rank->index), rank->values, SLICE * sizeof(int64_t),
                               ncclUint8, rank->comm, rank->rig.stream));
}

static void mismatched_size(bool faulty)
{
    Rank rank = start_ranks(false);
    settle(&rank, all_reduce(&rank, COUNT - (faulty && rank.index)));
    expect_sums(&rank);
}

static void mismatched_order(bool faulty)
{
    Rank rank = start_ranks(false);
    if (faulty && rank.index)
        gather(&rank);
    settle(&rank, ncclReduceScatter(rank.values, slice(&rank, rank.index), SLICE, ncclInt64,
                                    ncclSum, rank.comm, rank.rig.stream));
    gather(&rank);
    expect_sums(&rank);
}

/* Each rank gets its slice of both ranks' values, in `received`. */
static void all_to_all(Rank *rank, int64_t *received, size_t sent_count, size_t received_count)
{
    cudaStream_t stream = rank->rig.stream;
    MUST(ncclGroupStart());
    for (int peer = 0; peer < RANKS; peer++) {
        MUST(ncclSend(slice(rank, peer), sent_count, ncclInt64, peer, rank->comm, stream));
        MUST(ncclRecv(received + (ptrdiff_t)peer * SLICE, received_count, ncclInt64, peer,
                      rank->comm, stream));
    }
    settle(rank, ncclGroupEnd());
    MUST(cuMemcpyDtoHAsync(rank->host, (CUdeviceptr)received, COUNT * sizeof(int64_t), stream));
    MUST(cuStreamSynchronize(stream));
    int64_t first = (int64_t)rank->index * SLICE;
    for (int64_t i = 0; i < COUNT; i++)
        EXPECT(rank->host[i] == (first + i % SLICE) * (i / SLICE + 1), "wrong value at %ld\n", i);
    end_ranks(rank);
}

static void short_receive(bool faulty)
{
    Rank rank = start_ranks(false);
    all_to_all(&rank, rig_allocate(COUNT * sizeof(int64_t)), SLICE, SLICE - faulty);
}

static void short_peer(bool faulty)
{
    Rank rank = start_ranks(false);
    size_t count = SLICE - (faulty && rank.index);
    all_to_all(&rank, rig_allocate(COUNT * sizeof(int64_t)), count, count);
}

static void all_to_all_in_place(bool faulty)
{
    Rank rank = start_ranks(false);
    all_to_all(&rank, faulty ? rank.values : rig_allocate(COUNT * sizeof(int64_t)), SLICE, SLICE);
}

static void shared_gpu(bool faulty)
{
    Rank rank = start_ranks(faulty);
    settle(&rank, ncclReduceScatter(rank.values, slice(&rank, rank.index), SLICE, ncclInt64,
                                    ncclSum, rank.comm, rank.rig.stream));
    gather(&rank);
    expect_sums(&rank);
}

static void call_not_polled(bool faulty)
{
    Rank rank = start_ranks(false);
    ncclResult_t state = all_reduce(&rank, COUNT);
    if (!faulty)
        settle(&rank, state);
    expect_sums(&rank);
}

/* The sum runs on a stream of its own, between work on the main one. */
static void sum_beside(bool waits_before, bool waits_after)
{
    Rank rank = start_ranks(false);
    const Rig *rig = &rank.rig;
    /* Twice a float's bits are those of a float too: 1.0 is 0x3f800000, and 2^127 is 0x7f000000. */
    for (int round = 0; round < ROUNDS; round++) {
        rig_fill(rig, rig->stream, rig->a, 1);
        if (waits_before)
            rig_order(rig, rig->stream, rig->side);
        settle(&rank,
               ncclAllReduce(rig->a, rig->a, VALUES / 2, ncclInt64, ncclSum, rank.comm, rig->side));
        if (waits_after)
            rig_order(rig, rig->side, rig->stream);
        rig_expect(rig, rig->a, 0x1p127F);
    }
    end_ranks(&rank);
}

static void missing_event_before(bool faulty)
{
    sum_beside(!faulty, true);
}

static void missing_event_after(bool faulty)
{
    sum_beside(true, !faulty);
}

static void captured_collective(bool faulty)
{
    Rank rank = start_ranks(false);
    if (faulty)
        MUST(cuStreamBeginCapture(rank.rig.stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    settle(&rank, all_reduce(&rank, COUNT));
    expect_sums(&rank);
}

/* The fault is to take a pending collective for a finished one. An abort must free the stream. */
static void absent_peer(bool faulty)
{
    Rank rank = start_ranks(false);
    if (rank.index == 0) {
        settle(&rank, all_reduce(&rank, COUNT));
        for (int poll = 0; poll < 50; poll++)
            EXPECT(cuStreamQuery(rank.rig.stream) == CUDA_ERROR_NOT_READY, "it ran alone\n");
        if (faulty)
            MUST(cuStreamQuery(rank.rig.stream));
    }
    end_ranks(&rank);
}

const Scenario nccl_scenarios[] = {
    {"mismatched size", mismatched_size, "mismatched collectives"},
    {"mismatched order", mismatched_order, "mismatched collectives"},
    {"a receive shorter than its send", short_receive, "mismatched messages"},
    {"a peer with shorter messages", short_peer, "mismatched collectives"},
    {"all-to-all in place", all_to_all_in_place, "overlaps another message"},
    {"two ranks on one GPU", shared_gpu, "both on GPU 0"},
    {"call in progress not polled", call_not_polled, "wrong sum"},
    {"missing event before a collective", missing_event_before, "wrong value"},
    {"missing event after a collective", missing_event_after, "wrong value"},
    {"captured collective", captured_collective, "a captured collective can deadlock"},
    {"absent peer", absent_peer, "error 600"},
    {0},
};
