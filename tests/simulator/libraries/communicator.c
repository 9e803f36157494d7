/* The stand-in for NCCL: making, polling and ending communicators. */
#include "tests/simulator/libraries/communicator.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { POLLS_IN_PROGRESS = 2, DEFERRAL_ODDS = 4, NAP_MICROSECONDS = 200 };

#define FILE_BYTES (MAX_RANKS * sizeof(Seat))

/* Never freed, because a stream may still hold an aborted communicator's work. */
static _Atomic(ncclComm_t) communicators;

static _Atomic(const char *) last_error = "the simulator gives its reasons on standard error";

/* A failure that is not the caller's mistake, so it is left for ncclGetLastError and not reported.
 */
static ncclResult_t mishap(ncclResult_t status, const char *reason)
{
    last_error = reason;
    return status;
}

/* LOCKSTEP_SIM_DELAY=CALL:SECONDS holds up that call on every GPU, and CALL:SECONDS@GPU on one. */
static void delay_if_asked(int gpu)
{
    const char *setting = getenv("LOCKSTEP_SIM_DELAY");
    if (!setting)
        return;
    char call[64];
    unsigned seconds;
    int victim = gpu;
    if (sscanf(setting, "%63[^:]:%u@%d", call, &seconds, &victim) < 2)
        sim_abort("LOCKSTEP_SIM_DELAY must be like ncclCommAbort:60, or like ncclCommAbort:60@1");
    if (victim == gpu && strcmp(call, sim_call) == 0)
        sleep(seconds);
}

ncclResult_t ncclGetVersion(int *version)
{
    *version = NCCL_VERSION_CODE;
    return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t result)
{
    static const char *const texts[] = {
        [ncclSuccess] = "no error",
        [ncclUnhandledCudaError] = "unhandled cuda error",
        [ncclSystemError] = "unhandled system error",
        [ncclInternalError] = "internal error",
        [ncclInvalidArgument] = "invalid argument",
        [ncclInvalidUsage] = "invalid usage",
        [ncclRemoteError] = "remote process exited or there was a network error",
        [ncclInProgress] = "NCCL operation in progress",
    };
    return (int)result < SIM_COUNT(texts) ? texts[result] : "unknown result code";
}

const char *ncclGetLastError(ncclComm_t comm)
{
    (void)comm;
    return last_error;
}

/* The id is the file's path under /proc. It stays open, and goes with the last process to use it.
 */
ncclResult_t ncclGetUniqueId(ncclUniqueId *id)
{
    sim_call = __func__;
    if (sim_injected(sim_current_gpu()))
        return mishap(ncclInternalError, "Bootstrap : no socket interface found");
    int file = memfd_create("communicator", MFD_CLOEXEC);
    REQUIRE(file >= 0 && ftruncate(file, FILE_BYTES) == 0, ncclSystemError,
            "cannot make a file in memory");
    memset(id, 0, sizeof *id);
    snprintf(id->internal, sizeof id->internal, "/proc/%d/fd/%d", (int)getpid(), file);
    return ncclSuccess;
}

static ncclResult_t map_seats(Seat **seats, const ncclUniqueId *id)
{
    int process, number;
    REQUIRE(memchr(id->internal, 0, sizeof id->internal) &&
                sscanf(id->internal, "/proc/%d/fd/%d", &process, &number) == 2,
            ncclInvalidArgument, "the id did not come from ncclGetUniqueId");
    int file = open(id->internal, O_RDWR | O_CLOEXEC);
    /* Rank 0 may fail and exit at any time after it has sent the id, and no rank can know. */
    if (file < 0)
        return mishap(ncclRemoteError, "the process that made the id is gone");
    bool whole = lseek(file, 0, SEEK_END) == FILE_BYTES;
    *seats =
        whole ? mmap(NULL, FILE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0) : MAP_FAILED;
    close(file);
    REQUIRE(*seats != MAP_FAILED, ncclSystemError, "cannot map the id's file");
    return ncclSuccess;
}

static ncclResult_t join(ncclComm_t comm)
{
    for (int rank = 0; rank < comm->ranks; rank++) {
        const Seat *seat = &comm->seats[rank];
        REQUIRE(seat->claims <= 1, ncclInvalidUsage, "there are two of rank %d", rank);
        if (!seat->present)
            return ncclInProgress;
        REQUIRE(seat->ranks == comm->ranks, ncclInvalidUsage, "rank %d counts %d ranks, not %d",
                rank, seat->ranks, comm->ranks);
    }
    for (int rank = 0; rank < comm->ranks; rank++)
        for (int other = 0; other < rank; other++)
            REQUIRE(comm->seats[rank].gpu != comm->seats[other].gpu, ncclInvalidUsage,
                    "ranks %d and %d are both on GPU %d", other, rank, comm->seats[rank].gpu);
    if (comm->ranks > 1 && getenv("LOCKSTEP_SIM_DEVICE_CGROUPS"))
        return mishap(ncclUnhandledCudaError, "Cuda failure 101 'invalid device ordinal'");
    comm->joined = true;
    return ncclSuccess;
}

static ncclResult_t submit_deferred(ncclComm_t comm)
{
    for (int i = 0; i < comm->deferred_count; i++) {
        const Collective *collective = &comm->deferred[i];
        sim_call = collective->call;
        if (sim_submit(collective->stream, comm->gpu,
                       (Task){collective_run, collective, sizeof *collective, true}))
            return ncclUnhandledCudaError;
    }
    comm->deferred_count = 0;
    return ncclSuccess;
}

static ncclResult_t advance(ncclComm_t comm)
{
    if (comm->broken)
        comm->state = ncclSystemError;
    if (comm->state != ncclInProgress || comm->delay-- > 0)
        return comm->state;
    if (!comm->joined)
        comm->state = join(comm);
    else if (!comm->finalized)
        comm->state = submit_deferred(comm);
    else if (comm->finished == comm->issued)
        comm->state = ncclSuccess;
    return comm->state;
}

static ncclResult_t begin(ncclComm_t comm, bool blocking)
{
    comm->state = ncclInProgress;
    comm->delay = blocking ? 0 : POLLS_IN_PROGRESS;
    while (blocking && advance(comm) == ncclInProgress)
        usleep(NAP_MICROSECONDS);
    return comm->state;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *result, int ranks, ncclUniqueId id, int rank,
                                    ncclConfig_t *config)
{
    sim_call = __func__;
    *result = NULL;
    const ncclConfig_t defaults = NCCL_CONFIG_INITIALIZER;
    REQUIRE(!config || config->magic == defaults.magic, ncclInvalidArgument,
            "the configuration did not start as NCCL_CONFIG_INITIALIZER");
    REQUIRE(rank >= 0 && rank < ranks && ranks <= MAX_RANKS, ncclInvalidArgument,
            "there is no rank %d of %d", rank, ranks);
    int gpu = sim_current_gpu();
    REQUIRE(gpu >= 0, ncclUnhandledCudaError, "no context is current on this thread");
    delay_if_asked(gpu);
    Seat *seats;
    TRY(map_seats(&seats, &id));
    bool broken = sim_injected(gpu);
    if (!broken && seats[rank].claims++ == 0) {
        seats[rank].gpu = gpu;
        seats[rank].ranks = ranks;
        seats[rank].present = true;
    }

    ncclComm_t comm = *result = sim_allocate(sizeof *comm);
    comm->next = atomic_exchange(&communicators, comm);
    comm->rank = rank;
    comm->ranks = ranks;
    comm->gpu = gpu;
    comm->blocking = !config || config->blocking != 0;
    comm->random = sim_seed() * MAX_RANKS + (uint64_t)rank;
    comm->seats = seats;
    comm->broken = broken;
    pthread_mutex_init(&comm->mutex, NULL);
    return begin(comm, comm->blocking);
}

static ncclResult_t check_exists(ncclComm_t comm)
{
    REQUIRE(comm && comm->seats, ncclInvalidArgument,
            "the communicator is NULL, or has been ended");
    return ncclSuccess;
}

ncclResult_t communicator_check(ncclComm_t comm)
{
    TRY(check_exists(comm));
    REQUIRE(comm->state != ncclInProgress, ncclInvalidArgument,
            "the communicator's last call is still in progress; poll ncclCommGetAsyncError");
    return comm->state;
}

/* A call that says ncclInProgress has put nothing on its stream yet. The first always does. */
ncclResult_t communicator_start(ncclComm_t comm)
{
    bool is_first = comm->issued == comm->deferred_count;
    bool late = !comm->blocking && (is_first || sim_random(&comm->random) % DEFERRAL_ODDS == 0);
    return begin(comm, !late);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *state)
{
    sim_call = __func__;
    TRY(check_exists(comm));
    *state = advance(comm);
    return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm)
{
    sim_call = __func__;
    TRY(communicator_check(comm));
    REQUIRE(!comm->finalized, ncclInvalidArgument, "the communicator is already finalized");
    comm->finalized = true;
    return begin(comm, comm->blocking);
}

static void release(ncclComm_t comm)
{
    pthread_mutex_lock(&comm->mutex);
    munmap(comm->seats, FILE_BYTES);
    comm->seats = NULL;
    pthread_mutex_unlock(&comm->mutex);
}

/* Peers are told nothing: their collectives stay pending until they abort too. */
ncclResult_t ncclCommAbort(ncclComm_t comm)
{
    sim_call = __func__;
    if (!comm)
        return ncclSuccess;
    TRY(check_exists(comm));
    delay_if_asked(comm->gpu);
    release(comm);
    return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm)
{
    sim_call = __func__;
    if (!comm)
        return ncclSuccess;
    TRY(communicator_check(comm));
    comm->finalized = true;
    TRY(begin(comm, true));
    release(comm);
    return ncclSuccess;
}
