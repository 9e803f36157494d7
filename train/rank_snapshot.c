/* Moves a model's state between the host and the devices. */
#include "train/rank.h"

#include "base/os/shared_memory.h"
#include "model/graph/low_precision_copy.h"

#include <stdlib.h>

enum { PIECE_FLOATS = 1 << 18, BASE_PIECE_BYTES = 2 << 20 };

/* What a device keeps of a vector. */
typedef struct DeviceVector {
    float *floats; /* the kept elements, one run after another */
    Range kept[MAX_BUCKETS];
    uint16_t *low_precision; /* of the whole vector; may be NULL */
    int64_t fp32_count;      /* the leading elements that have no low-precision copy */
    bool is_shared;
} DeviceVector;

typedef struct SnapshotPiece {
    float floats[PIECE_FLOATS];
    uint16_t low_precision[PIECE_FLOATS];
} SnapshotPiece;

static bool upload_piece(Rank *rank, DeviceVector to, SnapshotPiece *piece, Range whole, Error *err)
{
    float *run = to.floats;
    for (const Range *kept = to.kept; kept < to.kept + MAX_BUCKETS && kept->count; kept++) {
        int64_t first = larger(kept->first, whole.first);
        int64_t count = smaller(kept->first + kept->count, whole.first + whole.count) - first;
        if (count > 0 &&
            !rank->backend->upload(rank->device, run + first - kept->first,
                                   piece->floats + first - whole.first, count * sizeof(float), err))
            return false;
        run += kept->count;
    }
    int64_t first = larger(to.fp32_count, whole.first);
    int64_t count = whole.first + whole.count - first;
    if (!to.low_precision || count <= 0)
        return true;
    low_precision_copy_round(piece->low_precision, rank->job->model.activation_type,
                             piece->floats + first - whole.first, count);
    return rank->backend->upload(rank->device, to.low_precision + first, piece->low_precision,
                                 count * sizeof *to.low_precision, err);
}

/* Sends rank 0's vector to all ranks in pieces, so that only one holds it whole. */
static bool distribute(Rank *rank, DeviceVector to, const float *vector, int64_t count, Error *err)
{
    if (to.is_shared && !vector)
        return true;
    SnapshotPiece *piece = malloc(sizeof *piece);
    bool sent = piece || fail_memory(err, "no memory to send the weights");
    for (int64_t first = 0; sent && first < count; first += PIECE_FLOATS) {
        Range whole = {first, smaller(count - first, PIECE_FLOATS)};
        if (vector)
            memcpy(piece->floats, vector + whole.first, whole.count * sizeof *vector);
        sent = (to.is_shared ||
                group_broadcast(rank->group, piece->floats, whole.count * sizeof *vector, err)) &&
               upload_piece(rank, to, piece, whole, err);
    }
    free(piece);
    return sent;
}

static DeviceVector device_vector(const Rank *rank, int buffer, void *low_precision,
                                  int64_t fp32_chunks)
{
    int64_t floats = buffer_bytes(rank->job, buffer, rank->training) / (int64_t)sizeof(float);
    return (DeviceVector){rank->buffers[buffer],
                          {{0, floats}},
                          low_precision,
                          fp32_chunks * CHUNK,
                          buffer_placement(rank->job, buffer) == BUFFER_SHARED};
}

static Range own_elements(const Rank *rank, int bucket)
{
    Range slice = rank_slice(rank, bucket);
    return (Range){slice.first * CHUNK, slice.count * CHUNK};
}

static bool distribute_state(Rank *rank, int index, const float *vector, Error *err)
{
    DeviceVector state = device_vector(rank, BUFFER_OPTIMIZER_STATE + index, NULL, 0);
    for (int b = 0; b < rank->buckets.count && !state.is_shared; b++)
        state.kept[b] = own_elements(rank, b);
    return distribute(rank, state, vector, rank->job->model.chunks * CHUNK, err);
}

/* Before the first update, the optimizer state is the zeros that it was allocated as, and the
 * current weights are the same as their average. */
static bool distribute_states(Rank *rank, const Snapshot *from, bool has_updates, Error *err)
{
    const Optimizer *optimizer = &rank->job->optimizer;
    for (int i = 0; has_updates && i < optimizer->state_count; i++)
        if (!distribute_state(rank, i, from->optimizer_state[i], err))
            return false;
    if (!optimizer->has_ema)
        return true;
    if (!has_updates && !distribute_state(rank, optimizer->state_count - 1, from->weights, err))
        return false;
    return distribute(rank, device_vector(rank, BUFFER_RUNNING_AVERAGE, NULL, 0),
                      has_updates ? from->current_running : from->running,
                      rank->job->model.stat_count, err);
}

static bool distribute_weights(Rank *rank, const Snapshot *from, Error *err)
{
    const Model *model = &rank->job->model;
    DeviceVector weights =
        device_vector(rank, REGION_WEIGHTS, rank->memory.low_precision, model->fp32_chunks);
    DeviceVector frozen = device_vector(
        rank, REGION_FROZEN, rank->buffers[REGION_FROZEN_LOW_PRECISION], model->fp32_frozen_chunks);
    DeviceVector running = device_vector(rank, REGION_RUNNING, NULL, 0);
    if (!distribute(rank, running, from->running, model->stat_count, err))
        return false;
    group_heartbeat(rank->group, ACTIVITY_WATCHDOG_OFF);
    return distribute(rank, weights, from->weights, model->chunks * CHUNK, err) &&
           (model->has_lora ||
            distribute(rank, frozen, from->frozen, model->frozen_chunks * CHUNK, err));
}

/* Rank 0 gives back each piece of `from` once it is sent, so that a host never holds it twice. */
static bool move_buffer(Rank *rank, int buffer, char *from, Error *err)
{
    ProcessGroup *group = rank->group;
    bool is_shared = buffer_placement(rank->job, buffer) == BUFFER_SHARED;
    bool sends = (is_shared ? group->local_size : 1) < group->size;
    bool keeps = !is_shared || group->local_rank == 0;
    if (!sends && !keeps)
        return true;
    ScratchArena arena = {0};
    char *received = from ? NULL : arena_allocate(&arena, BASE_PIECE_BYTES);
    int64_t idle = buffer_idle_bytes(rank->job, buffer);
    int64_t end = buffer_bytes(rank->job, buffer, rank->training);
    for (int64_t first = idle - idle % BASE_PIECE_BYTES; first < end; first += BASE_PIECE_BYTES) {
        char *piece = from ? from + first : received;
        size_t bytes = smaller(BASE_PIECE_BYTES, end - first);
        if (sends && !group_broadcast(group, piece, bytes, err))
            return false;
        char *to = (char *)rank->buffers[buffer] + first;
        if (keeps && !rank->backend->upload(rank->device, to, piece, bytes, err))
            return false;
        if (from)
            shared_discard(piece, bytes);
    }
    return true;
}

static bool move_base(Rank *rank, Snapshot *snapshot, Error *err)
{
    Snapshot from = snapshot ? *snapshot : (Snapshot){0};
    group_heartbeat(rank->group, ACTIVITY_WATCHDOG_OFF);
    if (!move_buffer(rank, REGION_FROZEN, (char *)from.frozen, err) ||
        !move_buffer(rank, REGION_FROZEN_LOW_PRECISION, (char *)from.frozen_low_precision, err))
        return false;
    if (snapshot)
        snapshot_free_frozen(snapshot);
    return group_barrier(rank->group, err);
}

bool rank_restore(Rank *rank, Snapshot *snapshot, StepState *state, Error *err)
{
    /* Before the shared pages are committed, which would be a second copy. */
    if (rank->job->model.has_lora && !move_base(rank, snapshot, err))
        return false;
    Snapshot from = snapshot ? *snapshot : (Snapshot){0};
    *state = from.state;
    if (!rank_commit_pages(rank, BUFFER_SHARED, err) ||
        !group_broadcast(rank->group, state, sizeof *state, err))
        return false;
    if (!rank->backend->upload(rank->device, rank->memory.state, state, sizeof *state, err))
        return false;
    if (!distribute_weights(rank, &from, err))
        return false;
    if (rank->training && !distribute_states(rank, &from, state->updates, err))
        return false;
    if (snapshot && rank->training && buffers_are_shared(rank->job))
        snapshot_discard(snapshot);
    return group_barrier(rank->group, err) && rank_commit_pages(rank, BUFFER_SCRATCH, err);
}

Snapshot rank_borrow_snapshot(const Rank *rank, const Snapshot *snapshot)
{
    Snapshot view = *snapshot;
    if (buffers_are_shared(rank->job)) {
        view.weights = rank->memory.weights;
        for (int i = 0; i < MAX_OPTIMIZER_STATES; i++)
            view.optimizer_state[i] = rank->buffers[BUFFER_OPTIMIZER_STATE + i];
    }
    return view;
}

static bool download_floats(Rank *rank, float *to, const float *from, int64_t count, Error *err)
{
    return to == from || rank->backend->download(rank->device, to, from, count * sizeof *to, err);
}

bool rank_gather_weights(Rank *rank, Snapshot *snapshot, Error *err)
{
    const Model *model = &rank->job->model;
    const UpdateMemory *memory = &rank->memory;
    for (int b = 0; b < rank->buckets.count; b++) {
        const Bucket *bucket = &rank->buckets.at[b];
        float *weights = memory->weights + bucket->chunks.first * CHUNK;
        /* Steps exchange such weights only as their low-precision copy. */
        if (bucket->weight_type != TYPE_F32 && !rank_gather_bucket(rank, b, weights, TYPE_F32, err))
            return false;
    }
    return !snapshot ||
           (download_floats(rank, snapshot->weights, memory->weights, model->chunks * CHUNK, err) &&
            download_floats(rank, snapshot->running, memory->running, model->stat_count, err));
}

/* All-gathers one bucket of an optimizer's state in the wire's buffer, which is idle between steps.
 */
static bool gather_onto_wire(Rank *rank, int bucket, const float *own, Error *err)
{
    float *wire = rank->buffers[BUFFER_WIRE];
    int64_t count = own_elements(rank, bucket).count;
    float *slice = malloc(count * sizeof *slice);
    if (!slice)
        return fail_memory(err, "no memory to gather the optimizer's state");
    bool staged = download_floats(rank, slice, own, count, err) &&
                  rank->backend->upload(rank->device, wire + rank->group->rank * count, slice,
                                        count * sizeof *slice, err);
    free(slice);
    return staged && rank_gather_bucket(rank, bucket, wire, TYPE_F32, err);
}

/* `whole` is rank 0's, and NULL on the others. */
static bool gather_state(Rank *rank, float *whole, int index, Error *err)
{
    int64_t end = rank->job->model.chunks * CHUNK;
    const float *state = rank->buffers[BUFFER_OPTIMIZER_STATE + index];
    if (buffers_share_gradients(rank->job))
        return !whole || download_floats(rank, whole, state, end, err);
    for (int b = 0; b < rank->buckets.count; b++) {
        if (!gather_onto_wire(rank, b, state, err))
            return false;
        state += own_elements(rank, b).count;
        Range chunks = rank->buckets.at[b].chunks;
        int64_t first = chunks.first * CHUNK;
        int64_t count = smaller(chunks.count * CHUNK, end - first);
        if (whole && !download_floats(rank, whole + first, rank->buffers[BUFFER_WIRE], count, err))
            return false;
    }
    return true;
}

bool rank_gather_optimizer_state(Rank *rank, Snapshot *snapshot, Error *err)
{
    for (int i = 0; i < rank->job->optimizer.state_count; i++)
        if (!gather_state(rank, snapshot ? snapshot->optimizer_state[i] : NULL, i, err))
            return false;
    return !snapshot || !rank->job->optimizer.has_ema ||
           download_floats(rank, snapshot->current_running, rank->memory.running_average,
                           rank->job->model.stat_count, err);
}
