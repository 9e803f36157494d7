/* The stand-in for NCCL: sums of 64-bit integers, gathers, and all-to-all exchanges. */
#include "tests/simulator/libraries/communicator.h"

#include <stdlib.h>
#include <string.h>

static const char *const names[] = {
    [ALL_REDUCE] = "ncclAllReduce",
    [REDUCE_SCATTER] = "ncclReduceScatter",
    [ALL_GATHER] = "ncclAllGather",
    [SHIFT] = "ncclSend",
};

/* An ncclSend or an ncclRecv that waits for the end of its group. */
typedef struct Message {
    bool is_posted;
    void *data;
    size_t count;
    ncclDataType_t type;
    cudaStream_t stream;
} Message;

static _Thread_local int group_depth;
static _Thread_local ncclComm_t group_comm;
static _Thread_local Message *group_messages; /* to each peer, and then from each; or NULL */

static void check_agreement(const Collective *collective, int rank)
{
    Signature mine = collective->signature;
    Signature theirs = collective->comm->seats[rank].signature;
    if (mine.kind != theirs.kind || mine.type != theirs.type || mine.count != theirs.count ||
        mine.distance != theirs.distance)
        sim_abort(
            "mismatched collectives: number %ld is %s (count %zu, type %d, distance %d) on rank "
            "%d, but %s (count %zu, type %d, distance %d) on rank %d",
            collective->number, names[mine.kind], mine.count, (int)mine.type, mine.distance,
            collective->comm->rank, names[theirs.kind], theirs.count, (int)theirs.type,
            theirs.distance, rank);
}

/* Takes what is this rank's from bytes `done` to `done + bytes` of what every rank sends. */
static void consume(const Collective *collective, size_t bytes)
{
    ncclComm_t comm = collective->comm;
    char *receive = span_resolve(collective->receive);
    if (collective->signature.kind == ALL_GATHER) {
        for (int rank = 0; rank < comm->ranks; rank++)
            memcpy(receive + rank * collective->send.bytes + collective->done,
                   comm->seats[rank].piece, bytes);
        return;
    }
    if (collective->signature.kind == SHIFT) {
        int sender = (comm->rank + comm->ranks - collective->signature.distance) % comm->ranks;
        memcpy(receive + collective->done, comm->seats[sender].piece, bytes);
        return;
    }
    int64_t count = (int64_t)(collective->receive.bytes / sizeof(uint64_t));
    int64_t owned = collective->signature.kind == REDUCE_SCATTER ? comm->rank * count : 0;
    int64_t start = (int64_t)(collective->done / sizeof(uint64_t));
    int64_t end = sim_min(start + (int64_t)(bytes / sizeof(uint64_t)), owned + count);
    for (int64_t i = sim_max(start, owned); i < end; i++) {
        uint64_t sum = 0;
        for (int rank = 0; rank < comm->ranks; rank++)
            sum += comm->seats[rank].piece[i - start];
        ((uint64_t *)receive)[i - owned] = sum;
    }
}

/* Returns false if it must wait for a peer. */
static bool pass_piece(Collective *collective)
{
    ncclComm_t comm = collective->comm;
    Seat *mine = &comm->seats[comm->rank];
    size_t bytes =
        (size_t)sim_min(PIECE_BYTES, (int64_t)(collective->send.bytes - collective->done));
    if (!collective->posted) {
        for (int rank = 0; rank < comm->ranks; rank++)
            if (comm->seats[rank].consumed < mine->posted)
                return false;
        mine->signature = collective->signature;
        memcpy(mine->piece, (char *)span_resolve(collective->send) + collective->done, bytes);
        mine->posted++;
        collective->posted = true;
    }
    for (int rank = 0; rank < comm->ranks; rank++) {
        if (comm->seats[rank].posted < mine->posted)
            return false;
        check_agreement(collective, rank);
    }
    consume(collective, bytes);
    mine->consumed++;
    collective->posted = false;
    collective->done += bytes;
    return true;
}

/* A communicator's collectives run in the order of the calls, whatever their streams. */
bool collective_run(void *arguments)
{
    Collective *collective = arguments;
    ncclComm_t comm = collective->comm;
    pthread_mutex_lock(&comm->mutex);
    bool going = comm->seats && comm->finished == collective->number;
    if (going && collective->fails) {
        comm->broken = true;
        going = false;
    }
    while (going && collective->done < collective->send.bytes)
        going = pass_piece(collective);
    comm->finished += going;
    bool over = going || !comm->seats;
    pthread_mutex_unlock(&comm->mutex);
    return over;
}

static size_t type_bytes(ncclDataType_t type)
{
    static const unsigned char bytes[ncclNumTypes] = {
        [ncclInt8] = 1,  [ncclUint8] = 1,  [ncclInt32] = 4,   [ncclUint32] = 4,
        [ncclInt64] = 8, [ncclUint64] = 8, [ncclFloat32] = 4, [ncclFloat64] = 8};
    return (unsigned)type < ncclNumTypes ? bytes[type] : 0;
}

/* Buffers may overlap only in the in-place form: the smaller is this rank's slice of the larger. */
static ncclResult_t check_buffers(const Collective *collective)
{
    Span send = collective->send;
    Span receive = collective->receive;
    ncclComm_t comm = collective->comm;
    size_t element = type_bytes(collective->signature.type);
    if (!span_check(send, comm->gpu, element, "the send buffer") ||
        !span_check(receive, comm->gpu, element, "the receive buffer"))
        return ncclInvalidArgument;
    Span whole = send.bytes > receive.bytes ? send : receive;
    Span slice = send.bytes > receive.bytes ? receive : send;
    size_t offset = whole.bytes == slice.bytes ? 0 : comm->rank * slice.bytes;
    if (span_overlaps(send, receive) && slice.address != whole.address + offset)
        sim_abort("the buffers overlap, but not in the in-place form");
    return ncclSuccess;
}

static ncclResult_t issue(Signature signature, ncclRedOp_t op, const void *send, void *receive,
                          ncclComm_t comm, cudaStream_t stream)
{
    Kind kind = signature.kind;
    sim_call = names[kind];
    TRY(communicator_check(comm));
    REQUIRE(!comm->finalized, ncclInvalidArgument, "the communicator is finalized");
    REQUIRE(type_bytes(signature.type), ncclInvalidArgument, "type %d is not simulated",
            (int)signature.type);
    REQUIRE(kind == ALL_GATHER || kind == SHIFT ||
                (op == ncclSum && (signature.type == ncclInt64 || signature.type == ncclUint64)),
            ncclInvalidArgument, "the only reduction simulated is the sum of 64-bit integers");
    REQUIRE((!group_comm || group_comm == comm) && comm->deferred_count < MAX_DEFERRED,
            ncclInvalidUsage, "a simulated group holds up to %d calls on one communicator",
            MAX_DEFERRED);
    size_t bytes = signature.count * type_bytes(signature.type);
    if (!bytes)
        return ncclSuccess;

    Collective collective = {.comm = comm,
                             .call = sim_call,
                             .stream = stream,
                             .signature = signature,
                             .send = {(uintptr_t)send, bytes},
                             .receive = {(uintptr_t)receive, bytes},
                             .number = comm->issued,
                             .fails = sim_injected(comm->gpu)};
    if (kind == REDUCE_SCATTER)
        collective.send.bytes *= (size_t)comm->ranks;
    if (kind == ALL_GATHER)
        collective.receive.bytes *= (size_t)comm->ranks;
    TRY(check_buffers(&collective));
    comm->issued++;
    comm->deferred[comm->deferred_count++] = collective;
    if (!group_depth)
        return communicator_start(comm);
    group_comm = comm;
    return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void *send, void *receive, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream)
{
    return issue((Signature){ALL_REDUCE, type, 0, count}, op, send, receive, comm, stream);
}

ncclResult_t ncclReduceScatter(const void *send, void *receive, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream)
{
    return issue((Signature){REDUCE_SCATTER, type, 0, count}, op, send, receive, comm, stream);
}

ncclResult_t ncclAllGather(const void *send, void *receive, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream)
{
    return issue((Signature){ALL_GATHER, type, 0, count}, ncclSum, send, receive, comm, stream);
}

static ncclResult_t post(Message message, bool is_receive, int peer, ncclComm_t comm)
{
    TRY(communicator_check(comm));
    REQUIRE(peer >= 0 && peer < comm->ranks, ncclInvalidArgument, "there is no peer %d of %d", peer,
            comm->ranks);
    REQUIRE(group_depth && (!group_comm || group_comm == comm), ncclInvalidUsage,
            "sends and receives are simulated only in a group, on one communicator");
    group_comm = comm;
    if (!group_messages)
        group_messages = sim_allocate(2 * sizeof(Message) * comm->ranks);
    Message *slot = &group_messages[(is_receive ? comm->ranks : 0) + peer];
    REQUIRE(!slot->is_posted, ncclInvalidUsage, "a simulated group has one such call for a peer");
    *slot = message;
    return ncclSuccess;
}

ncclResult_t ncclSend(const void *send, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream)
{
    sim_call = __func__;
    return post((Message){true, (void *)send, count, type, stream}, false, peer, comm);
}

ncclResult_t ncclRecv(void *receive, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream)
{
    sim_call = __func__;
    return post((Message){true, receive, count, type, stream}, true, peer, comm);
}

static Span message_span(const Message *message)
{
    return (Span){(uintptr_t)message->data, message->count * type_bytes(message->type)};
}

/* The messages of a group move at the same time, so nothing may arrive where another one lies. */
static void check_all_to_all(const Message *messages, int ranks)
{
    for (int i = 0; i < 2 * ranks; i++) {
        if (!messages[i].is_posted)
            sim_abort("the group has no %s rank %d", i < ranks ? "send to" : "receive from",
                      i % ranks);
        if (messages[i].count != messages[0].count || messages[i].type != messages[0].type)
            sim_abort("mismatched messages: one has count %zu, and another %zu", messages[0].count,
                      messages[i].count);
        for (int other = 0; i >= ranks && other < i; other++)
            if (span_overlaps(message_span(&messages[i]), message_span(&messages[other])))
                sim_abort("the receive from rank %d overlaps another message", i - ranks);
    }
}

static ncclResult_t issue_all_to_all(const Message *messages, ncclComm_t comm)
{
    int ranks = comm->ranks;
    check_all_to_all(messages, ranks);
    for (int distance = 0; distance < ranks; distance++) {
        const Message *send = &messages[(comm->rank + distance) % ranks];
        const Message *receive = &messages[ranks + (comm->rank + ranks - distance) % ranks];
        Signature signature = {SHIFT, send->type, distance, send->count};
        TRY(issue(signature, ncclSum, send->data, receive->data, comm, send->stream));
    }
    return ncclSuccess;
}

ncclResult_t ncclGroupStart(void)
{
    group_depth++;
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd(void)
{
    sim_call = __func__;
    REQUIRE(group_depth, ncclInvalidUsage, "no group has been started");
    ncclComm_t comm = group_comm;
    if (group_depth > 1 || !comm) {
        group_depth--;
        return ncclSuccess;
    }
    ncclResult_t issued = group_messages ? issue_all_to_all(group_messages, comm) : ncclSuccess;
    free(group_messages);
    group_messages = NULL;
    group_comm = NULL;
    group_depth = 0;
    return issued ? issued : communicator_start(comm);
}
