/* Moving a model's state between the host and the devices. */
#include "parallel/rank.h"

#include "model/working_copy.h"

#include <stdlib.h>

enum { PIECE_FLOATS = 1 << 18 };

/* What a device keeps of a vector. */
typedef struct Holding {
    float *floats; /* starts with the first element of `kept` */
    Range kept;
    uint16_t *working; /* of the whole vector; may be NULL */
} Holding;

typedef struct Piece {
    float floats[PIECE_FLOATS];
    uint16_t working[PIECE_FLOATS];
} Piece;

static bool upload_piece(Rank *rank, Holding to, Piece *piece, Range whole, Error *err)
{
    int64_t first = larger(to.kept.first, whole.first);
    int64_t count = smaller(to.kept.first + to.kept.count, whole.first + whole.count) - first;
    if (count > 0 &&
        !rank->backend->upload(rank->device, to.floats + first - to.kept.first,
                               piece->floats + first - whole.first, count * sizeof(float), err))
        return false;
    if (!to.working)
        return true;
    working_copy_round(piece->working, piece->floats, whole.count);
    return rank->backend->upload(rank->device, to.working + whole.first, piece->working,
                                 whole.count * sizeof *to.working, err);
}

/* Sends rank 0's vector to all ranks in pieces, so that only one holds it whole. */
static bool distribute(Rank *rank, Holding to, const float *vector, int64_t count, Error *err)
{
    Piece *piece = malloc(sizeof *piece);
    bool sent = piece || fail_memory(err, "no memory to send the weights");
    for (int index = 0; sent && (int64_t)index * PIECE_FLOATS < count; index++) {
        Range whole = slice_overlap((Range){0, count}, PIECE_FLOATS, index);
        if (vector)
            memcpy(piece->floats, vector + whole.first, whole.count * sizeof *vector);
        sent = team_broadcast(rank->team, piece->floats, whole.count * sizeof *vector, err) &&
               upload_piece(rank, to, piece, whole, err);
    }
    free(piece);
    return sent;
}

static Holding holding_of(const Rank *rank, Region region, void *working)
{
    int64_t floats = block_bytes(rank->job, region, rank->training) / (int64_t)sizeof(float);
    return (Holding){rank->blocks[region], {0, floats}, working};
}

static Range own_elements(const Rank *rank)
{
    return (Range){rank->own_chunks.first * CHUNK, rank->own_chunks.count * CHUNK};
}

bool rank_restore(Rank *rank, const Snapshot *snapshot, StepState *state, Error *err)
{
    const Model *model = &rank->job->model;
    const UpdateMemory *memory = &rank->memory;
    Snapshot from = snapshot ? *snapshot : (Snapshot){0};
    Holding weights = holding_of(rank, REGION_WEIGHTS, memory->working);
    Holding frozen = holding_of(rank, REGION_FROZEN, rank->blocks[REGION_FROZEN_WORKING]);
    Holding running = holding_of(rank, REGION_RUNNING, NULL);
    *state = from.state;
    if (!team_broadcast(rank->team, state, sizeof *state, err) ||
        !rank->backend->upload(rank->device, memory->state, state, sizeof *state, err) ||
        !distribute(rank, weights, from.weights, model->chunks * CHUNK, err) ||
        !distribute(rank, frozen, from.frozen, model->frozen_chunks * CHUNK, err) ||
        !distribute(rank, running, from.running, model->measures, err))
        return false;
    /* Before the first update, the slots are the zeros that they were allocated as. */
    for (int i = 0; i < MAX_SLOTS && memory->slots[i] && state->updates; i++)
        if (!distribute(rank, (Holding){memory->slots[i], own_elements(rank), NULL}, from.slots[i],
                        model->chunks * CHUNK, err))
            return false;
    return true;
}

static bool download_floats(Rank *rank, float *to, const float *from, int64_t count, Error *err)
{
    return rank->backend->download(rank->device, to, from, count * sizeof *to, err);
}

bool rank_gather_weights(Rank *rank, Snapshot *snapshot, Error *err)
{
    const Model *model = &rank->job->model;
    const UpdateMemory *memory = &rank->memory;
    /* Steps exchange these only as their working copy. */
    if (!rank_gather_chunks(rank, memory->weights, blocks_narrow_chunks(rank->job),
                            CHUNK * sizeof(float), err))
        return false;
    return !snapshot ||
           (download_floats(rank, snapshot->weights, memory->weights, model->chunks * CHUNK, err) &&
            download_floats(rank, snapshot->running, memory->running, model->measures, err));
}

bool rank_gather_slots(Rank *rank, Snapshot *snapshot, Error *err)
{
    /* Between steps the sum is free, and it is a vector that collectives can use. */
    float *gathered = (float *)rank->memory.sum;
    Range own = own_elements(rank);
    size_t slice_bytes = own.count * sizeof(float);
    float *slice = malloc(slice_bytes);
    bool done = slice || fail_memory(err, "no memory to gather the optimizer's state");
    for (int i = 0; done && i < rank->job->optimizer.slots; i++)
        done = download_floats(rank, slice, rank->memory.slots[i], own.count, err) &&
               rank->backend->upload(rank->device, gathered + own.first, slice, slice_bytes, err) &&
               rank_gather_chunks(rank, gathered, blocks_all_chunks(rank->job),
                                  CHUNK * sizeof(float), err) &&
               (!snapshot || download_floats(rank, snapshot->slots[i], gathered,
                                             rank->job->model.chunks * CHUNK, err));
    free(slice);
    return done;
}
