/* Moving a model's state between the host and the devices. */
#include "parallel/rank.h"

#include <stdlib.h>

enum { PIECE_FLOATS = 1 << 18 };

/* Sends rank 0's vector to all ranks in pieces, so that only one holds it whole. Each uploads the
 * part that it keeps, which starts at `to`. */
static bool distribute(Rank *rank, float *to, Range kept, const float *vector, int64_t count,
                       Error *err)
{
    float *piece = malloc(PIECE_FLOATS * sizeof *piece);
    bool sent = piece || fail_memory(err, "no memory to send the weights");
    for (int index = 0; sent && (int64_t)index * PIECE_FLOATS < count; index++) {
        Range whole = slice_overlap((Range){0, count}, PIECE_FLOATS, index);
        Range part = slice_overlap(kept, PIECE_FLOATS, index);
        part.count = smaller(part.count, count - part.first);
        if (vector)
            memcpy(piece, vector + whole.first, whole.count * sizeof *piece);
        sent = team_broadcast(rank->team, piece, whole.count * sizeof *piece, err) &&
               (part.count <= 0 || rank->backend->upload(rank->device, to + part.first - kept.first,
                                                         piece + part.first - whole.first,
                                                         part.count * sizeof *piece, err));
    }
    free(piece);
    return sent;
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
    Range weights = {0, model->chunks * CHUNK};
    Range frozen = {0, model->frozen_chunks * CHUNK};
    Range running = {0, model->measures};
    *state = from.state;
    if (!team_broadcast(rank->team, state, sizeof *state, err) ||
        !rank->backend->upload(rank->device, memory->state, state, sizeof *state, err) ||
        !distribute(rank, memory->weights, weights, from.weights, weights.count, err) ||
        !distribute(rank, rank->blocks[REGION_FROZEN], frozen, from.frozen, frozen.count, err) ||
        !distribute(rank, memory->running, running, from.running, running.count, err))
        return false;
    /* Before the first update, the slots are the zeros that they were allocated as. */
    for (int i = 0; i < MAX_SLOTS && memory->slots[i] && state->updates; i++)
        if (!distribute(rank, memory->slots[i], own_elements(rank), from.slots[i], weights.count,
                        err))
            return false;
    return true;
}

static bool download_floats(Rank *rank, float *to, const float *from, int64_t count, Error *err)
{
    return rank->backend->download(rank->device, to, from, count * sizeof *to, err);
}

bool rank_copy_weights(Rank *rank, Snapshot *snapshot, Error *err)
{
    const Model *model = &rank->job->model;
    const UpdateMemory *memory = &rank->memory;
    return download_floats(rank, snapshot->weights, memory->weights, model->chunks * CHUNK, err) &&
           download_floats(rank, snapshot->running, memory->running, model->measures, err);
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
               rank->link->transport->all_gather(rank->link, gathered, slice_bytes, err) &&
               (!snapshot || download_floats(rank, snapshot->slots[i], gathered,
                                             rank->job->model.chunks * CHUNK, err));
    free(slice);
    return done;
}
