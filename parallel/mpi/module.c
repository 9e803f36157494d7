/* lockstep-mpi.so: the only code that knows MPI's ABI. It uses nothing of the binary's. */
#include "parallel/mpi/module.h"

#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* An operation under way, with the bytes that it sends if it is a message. */
typedef struct MpiOperation {
    struct MpiOperation *next;
    MPI_Request request;
    char data[];
} MpiOperation;

/* Not every MPI serves several threads at once, and some are slower when asked to. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static MPI_Comm messages;
static MpiOperation *collectives;
static MpiOperation *sends;
static MpiOperation *inbox;

static bool complain(const char *cause, Error *err)
{
    err->kind = ERROR_RUN;
    snprintf(err->message, sizeof err->message, "MPI failed: %s", cause);
    return false;
}

static bool check(int status, Error *err)
{
    if (status == MPI_SUCCESS)
        return true;
    char cause[MPI_MAX_ERROR_STRING] = "";
    int length;
    MPI_Error_string(status, cause, &length);
    return complain(cause, err);
}

static bool unlock(bool result)
{
    pthread_mutex_unlock(&mutex);
    return result;
}

/* Puts a new operation at the head of a list. */
static bool add(MpiOperation **list, int bytes, Error *err)
{
    MpiOperation *pending = malloc(sizeof *pending + bytes);
    if (!pending)
        return complain("the host is out of memory", err);
    *pending = (MpiOperation){*list, MPI_REQUEST_NULL};
    *list = pending;
    return true;
}

/* Advances a list's operations, and drops those that are done. */
static bool advance(MpiOperation **list, Error *err)
{
    while (*list) {
        MpiOperation *pending = *list;
        int done;
        if (!check(MPI_Test(&pending->request, &done, MPI_STATUS_IGNORE), err))
            return false;
        if (done) {
            *list = pending->next;
            free(pending);
        } else {
            list = &pending->next;
        }
    }
    return true;
}

static bool find_host_leader(World *world, Error *err)
{
    MPI_Comm host;
    world->host_leader = world->rank;
    return check(MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, world->rank,
                                     MPI_INFO_NULL, &host),
                 err) &&
           check(MPI_Bcast(&world->host_leader, 1, MPI_INT, 0, host), err) &&
           check(MPI_Comm_free(&host), err);
}

static void identify(World *world)
{
    char library[MPI_MAX_LIBRARY_VERSION_STRING];
    int length;
    MPI_Get_library_version(library, &length);
    snprintf(world->library, sizeof world->library, "%.*s", (int)strcspn(library, ",\n"), library);
}

static bool start(World *world, Error *err)
{
    int threading;
    if (!check(MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &threading), err))
        return false;
    if (threading < MPI_THREAD_SERIALIZED)
        return complain("this build of it has no support for threads; use one that has", err);
    identify(world);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_rank(MPI_COMM_WORLD, &world->rank);
    MPI_Comm_size(MPI_COMM_WORLD, &world->size);
    return check(MPI_Comm_dup(MPI_COMM_WORLD, &messages), err) && find_host_leader(world, err);
}

static void finish(void)
{
    pthread_mutex_lock(&mutex);
    while (sends && advance(&sends, &(Error){0}))
        continue;
    if (inbox) {
        MPI_Cancel(&inbox->request);
        MPI_Request_free(&inbox->request);
    }
    MPI_Finalize();
    pthread_mutex_unlock(&mutex);
}

static void abort_all(int status)
{
    pthread_mutex_lock(&mutex);
    MPI_Abort(MPI_COMM_WORLD, status);
}

static bool begin_barrier(Error *err)
{
    pthread_mutex_lock(&mutex);
    return unlock(add(&collectives, 0, err) &&
                  check(MPI_Ibarrier(MPI_COMM_WORLD, &collectives->request), err));
}

static bool begin_broadcast(void *data, int bytes, int root, Error *err)
{
    pthread_mutex_lock(&mutex);
    return unlock(
        add(&collectives, 0, err) &&
        check(MPI_Ibcast(data, bytes, MPI_BYTE, root, MPI_COMM_WORLD, &collectives->request), err));
}

/* Unsigned, because the sum of a step that will be skipped may wrap. */
static int start_sum(MPI_Request *request, int64_t *values, int count, int root)
{
    if (root == ALL_RANKS)
        return MPI_Iallreduce(MPI_IN_PLACE, values, count, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD,
                              request);
    int rank;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    return MPI_Ireduce(rank == root ? MPI_IN_PLACE : values, rank == root ? values : NULL, count,
                       MPI_UINT64_T, MPI_SUM, root, MPI_COMM_WORLD, request);
}

static bool begin_sum(int64_t *values, int count, int root, Error *err)
{
    pthread_mutex_lock(&mutex);
    return unlock(add(&collectives, 0, err) &&
                  check(start_sum(&collectives->request, values, count, root), err));
}

/* The type of each rank's `bytes`, which lie `stride` apart. It may be freed while in use. */
static bool new_spaced_type(MPI_Datatype *spaced, int bytes, size_t stride, Error *err)
{
    MPI_Datatype piece;
    if (!check(MPI_Type_contiguous(bytes, MPI_BYTE, &piece), err) ||
        !check(MPI_Type_create_resized(piece, 0, (MPI_Aint)stride, spaced), err))
        return false;
    return check(MPI_Type_commit(spaced), err) && check(MPI_Type_free(&piece), err);
}

static bool begin_gather(void *data, int bytes, size_t stride, Error *err)
{
    pthread_mutex_lock(&mutex);
    MPI_Datatype spaced;
    if (!add(&collectives, 0, err) || !new_spaced_type(&spaced, bytes, stride, err))
        return unlock(false);
    int status = MPI_Iallgather(MPI_IN_PLACE, 1, spaced, data, 1, spaced, MPI_COMM_WORLD,
                                &collectives->request);
    return unlock(check(status, err) && check(MPI_Type_free(&spaced), err));
}

static bool begin_all_to_all(void *received, const void *sent, int bytes, size_t stride, Error *err)
{
    pthread_mutex_lock(&mutex);
    MPI_Datatype spaced;
    if (!add(&collectives, 0, err) || !new_spaced_type(&spaced, bytes, stride, err))
        return unlock(false);
    int status =
        MPI_Ialltoall(sent, 1, spaced, received, 1, spaced, MPI_COMM_WORLD, &collectives->request);
    return unlock(check(status, err) && check(MPI_Type_free(&spaced), err));
}

static bool poll_collectives(bool *done, Error *err)
{
    pthread_mutex_lock(&mutex);
    bool advanced = advance(&collectives, err);
    *done = !collectives;
    return unlock(advanced);
}

static bool send_message(int rank, const void *data, int bytes, Error *err)
{
    pthread_mutex_lock(&mutex);
    if (!add(&sends, bytes, err))
        return unlock(false);
    memcpy(sends->data, data, bytes);
    return unlock(
        check(MPI_Isend(sends->data, bytes, MPI_BYTE, rank, 0, messages, &sends->request), err));
}

/* The receive is posted ahead and only tested, so a sender that stops half-way blocks nothing. */
/* NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): it does not know that MPI_Test completes. */
static bool receive_message(int *sender, void *data, int capacity, Error *err)
{
    pthread_mutex_lock(&mutex);
    *sender = -1;
    if (!inbox && !(add(&inbox, capacity, err) &&
                    check(MPI_Irecv(inbox->data, capacity, MPI_BYTE, MPI_ANY_SOURCE, 0, messages,
                                    &inbox->request),
                          err)))
        return unlock(false);
    int done;
    MPI_Status status;
    if (!advance(&sends, err) || !check(MPI_Test(&inbox->request, &done, &status), err))
        return unlock(false);
    if (done) {
        *sender = status.MPI_SOURCE;
        memcpy(data, inbox->data, capacity);
        free(inbox);
        inbox = NULL;
    }
    return unlock(true);
}
/* NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker) */

const MpiModule lockstep_mpi_module = {
    .version = MODULE_VERSION,
    .identify = identify,
    .start = start,
    .finish = finish,
    .abort_all = abort_all,
    .barrier = begin_barrier,
    .broadcast = begin_broadcast,
    .sum = begin_sum,
    .gather = begin_gather,
    .all_to_all = begin_all_to_all,
    .poll = poll_collectives,
    .send = send_message,
    .receive = receive_message,
};
