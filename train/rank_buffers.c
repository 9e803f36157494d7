/* Allocates a rank's buffers, each by its BufferPlacement. */
#include "train/rank.h"

#include "base/os/shared_memory.h"

static int64_t bytes_of(const Rank *rank, int buffer)
{
    return buffer_bytes(rank->job, buffer, rank->training);
}

int64_t rank_scratch_stride(const Rank *rank, int buffer)
{
    return round_up(bytes_of(rank, buffer), shared_grain(bytes_of(rank, buffer)));
}

void *rank_stream_buffer(const Rank *rank, int stream, int buffer)
{
    if (stream == MAIN_STREAM || !rank->buffers[buffer])
        return rank->buffers[buffer];
    int holder = buffer == REGION_GRADIENTS ? REGION_ARENA : buffer;
    return (char *)rank->buffers[buffer] + stream * buffer_stream_stride(rank->job, holder);
}

Range rank_slice(const Rank *rank, int bucket)
{
    return buckets_slice(&rank->buckets, bucket, rank->group->rank);
}

/* Padding must be zero, and stays so. The arena's padding is masked, so it is not cleared. */
static bool allocate_own(Rank *rank, int buffer, Error *err)
{
    void **memory = &rank->buffers[buffer];
    size_t bytes = bytes_of(rank, buffer);
    bool allocated = buffer_placement(rank->job, buffer) == BUFFER_FOR_COLLECTIVES
                         ? rank->comm->transport->allocate(memory, rank->comm, bytes, err)
                         : rank->backend->allocate(memory, rank->device, bytes, err);
    return allocated &&
           (buffer == REGION_ARENA || rank->backend->zero(rank->device, *memory, bytes, err));
}

static bool allocate_transient(Rank *rank, int buffer, Error *err)
{
    int64_t stride = rank_scratch_stride(rank, buffer);
    void *all;
    if (!group_share(&all, rank->group, stride * rank->group->size, err))
        return false;
    rank->buffers[buffer] = (char *)all + rank->group->rank * stride;
    return true;
}

static bool allocate_buffer(Rank *rank, int buffer, Error *err)
{
    BufferPlacement placement = buffer_placement(rank->job, buffer);
    if (placement == BUFFER_SHARED)
        return group_share(&rank->buffers[buffer], rank->group, bytes_of(rank, buffer), err);
    if (placement == BUFFER_SCRATCH)
        return allocate_transient(rank, buffer, err);
    return allocate_own(rank, buffer, err);
}

UpdateTables rank_tables_in(void *const buffers[BUFFER_COUNT])
{
    return (UpdateTables){buffers[BUFFER_CHUNK_LENGTHS], buffers[BUFFER_CHUNK_RATES],
                          buffers[BUFFER_MOMENTUM], buffers[BUFFER_TENSOR_SPANS],
                          buffers[BUFFER_TRUST]};
}

static float *own_optimizer_state(const Rank *rank, int buffer)
{
    float *state = rank->buffers[buffer];
    bool is_whole = state && buffer_placement(rank->job, buffer) == BUFFER_SHARED;
    return is_whole ? state + rank_slice(rank, 0).first * CHUNK : state;
}

bool rank_allocate(Rank *rank, Error *err)
{
    void **buffers = rank->buffers;
    for (int buffer = 0; buffer < BUFFER_COUNT; buffer++)
        if (bytes_of(rank, buffer) && !allocate_buffer(rank, buffer, err))
            return false;
    buffers[REGION_GRADIENTS] = buffers[REGION_ARENA];
    rank->memory = (UpdateMemory){
        .state = buffers[REGION_STATE],
        .step_stats = buffers[BUFFER_STEP_STATS],
        .gradients = buffers[REGION_GRADIENTS],
        .weights = buffers[REGION_WEIGHTS],
        .low_precision = buffers[REGION_LOW_PRECISION],
        .squared_norms = buffers[BUFFER_SQUARED_NORMS],
        .trust_squared_norms = buffers[BUFFER_TRUST_SQUARED_NORMS],
        .stats = buffers[REGION_STATS],
        .running = buffers[REGION_RUNNING],
        .running_average = buffers[BUFFER_RUNNING_AVERAGE],
        .tables = rank_tables_in(buffers),
    };
    for (int i = 0; i < MAX_OPTIMIZER_STATES; i++)
        rank->memory.optimizer_state[i] = own_optimizer_state(rank, BUFFER_OPTIMIZER_STATE + i);
    return !rank->backend->expect_uploads ||
           rank->backend->expect_uploads(rank->device, bytes_of(rank, REGION_BATCH), err);
}

/* The rank's own part of a shared buffer, or all of it. */
static void claim_buffer(const Rank *rank, int buffer, bool whole)
{
    const ProcessGroup *group = rank->group;
    Range used = {buffer_idle_bytes(rank->job, buffer), bytes_of(rank, buffer)};
    used.count -= used.first;
    if (buffer_placement(rank->job, buffer) == BUFFER_SCRATCH) {
        int64_t stride = rank_scratch_stride(rank, buffer);
        used = (Range){-group->rank * stride, group->size * stride};
    }
    Range part = whole ? (Range){0, used.count} : range_part(used.count, group->size, group->rank);
    shared_claim((char *)rank->buffers[buffer] + used.first + part.first, part.count);
}

/* Linux puts a page on the NUMA node that first touches it, so each rank starts with its own part.
 */
bool rank_commit_pages(Rank *rank, BufferPlacement placement, Error *err)
{
    for (int whole = 0; whole < 2; whole++) {
        group_heartbeat(rank->group, ACTIVITY_WATCHDOG_OFF);
        for (int buffer = 0; buffer < BUFFER_COUNT; buffer++)
            if (bytes_of(rank, buffer) && buffer_placement(rank->job, buffer) == placement)
                claim_buffer(rank, buffer, whole);
        if (!group_barrier(rank->group, err))
            return false;
    }
    return true;
}

bool rank_discard_scratch(Rank *rank, Error *err)
{
    for (int buffer = 0; buffer < BUFFER_COUNT; buffer++)
        if (bytes_of(rank, buffer) && buffer_placement(rank->job, buffer) == BUFFER_SCRATCH)
            shared_discard(rank->buffers[buffer], rank_scratch_stride(rank, buffer));
    return group_barrier(rank->group, err);
}
