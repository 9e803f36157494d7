/* A rank's blocks, each in its home. */
#include "parallel/rank.h"

#include "base/shared_memory.h"

static int64_t bytes_of(const Rank *rank, int block)
{
    return block_bytes(rank->job, block, rank->training);
}

int64_t rank_passing_stride(const Rank *rank, int block)
{
    return round_up(bytes_of(rank, block), shared_grain(bytes_of(rank, block)));
}

/* Padding must be zero, and stays so. The arena has none that counts. */
static bool allocate_own(Rank *rank, int block, Error *err)
{
    void **memory = &rank->blocks[block];
    size_t bytes = bytes_of(rank, block);
    bool allocated = block_home(rank->job, block) == HOME_COLLECTIVE
                         ? rank->link->transport->allocate(memory, rank->link, bytes, err)
                         : rank->backend->allocate(memory, rank->device, bytes, err);
    return allocated &&
           (block == REGION_ARENA || rank->backend->zero(rank->device, *memory, bytes, err));
}

static bool allocate_passing(Rank *rank, int block, Error *err)
{
    int64_t stride = rank_passing_stride(rank, block);
    void *all;
    if (!team_share(&all, rank->team, stride * rank->team->size, err))
        return false;
    rank->blocks[block] = (char *)all + rank->team->rank * stride;
    return true;
}

static bool allocate_block(Rank *rank, int block, Error *err)
{
    Home home = block_home(rank->job, block);
    if (home == HOME_COMMON)
        return team_share(&rank->blocks[block], rank->team, bytes_of(rank, block), err);
    return (home == HOME_PASSING ? allocate_passing : allocate_own)(rank, block, err);
}

UpdateTables rank_tables_in(void *const blocks[BLOCK_COUNT])
{
    return (UpdateTables){blocks[BLOCK_LENGTHS], blocks[BLOCK_DECAYS], blocks[BLOCK_MOMENTUM],
                          blocks[BLOCK_SPANS], blocks[BLOCK_TRUST]};
}

static float *own_slot(const Rank *rank, int block)
{
    float *slot = rank->blocks[block];
    bool is_whole = slot && block_home(rank->job, block) == HOME_COMMON;
    return is_whole ? slot + rank->own_chunks.first * CHUNK : slot;
}

bool rank_allocate(Rank *rank, Error *err)
{
    void **blocks = rank->blocks;
    for (int block = 0; block < BLOCK_COUNT; block++)
        if (bytes_of(rank, block) && !allocate_block(rank, block, err))
            return false;
    blocks[REGION_GRADIENTS] = blocks[REGION_ARENA];
    rank->memory = (UpdateMemory){
        .state = blocks[BLOCK_STATE],
        .tally = blocks[BLOCK_TALLY],
        .gradients = blocks[REGION_GRADIENTS],
        .weights = blocks[REGION_WEIGHTS],
        .working = blocks[REGION_WORKING],
        .squares = blocks[BLOCK_SQUARES],
        .trust_squares = blocks[BLOCK_TRUST_SQUARES],
        .slots = {own_slot(rank, BLOCK_SLOT), own_slot(rank, BLOCK_SLOT + 1)},
        .measures = blocks[REGION_MEASURES],
        .running = blocks[REGION_RUNNING],
        .tables = rank_tables_in(blocks),
    };
    return !rank->backend->expect_uploads ||
           rank->backend->expect_uploads(rank->device, rank->job->model.batch.bytes, err);
}

/* The rank's own part of a shared block, or all of it. */
static void claim_block(const Rank *rank, int block, bool whole)
{
    const Team *team = rank->team;
    Range used = {block_idle_bytes(rank->job, block), bytes_of(rank, block)};
    used.count -= used.first;
    if (block_home(rank->job, block) == HOME_PASSING) {
        int64_t stride = rank_passing_stride(rank, block);
        used = (Range){-team->rank * stride, team->size * stride};
    }
    Range part = whole ? (Range){0, used.count} : range_part(used.count, team->size, team->rank);
    shared_claim((char *)rank->blocks[block] + used.first + part.first, part.count);
}

/* A page lies near the core that first asks for it, so each rank starts with its own part. */
bool rank_claim(Rank *rank, Home home, Error *err)
{
    for (int whole = 0; whole < 2; whole++) {
        team_note(rank->team, ACTIVITY_EXCUSED);
        for (int block = 0; block < BLOCK_COUNT; block++)
            if (bytes_of(rank, block) && block_home(rank->job, block) == home)
                claim_block(rank, block, whole);
        if (!team_barrier(rank->team, err))
            return false;
    }
    return true;
}

bool rank_discard_passing(Rank *rank, Error *err)
{
    for (int block = 0; block < BLOCK_COUNT; block++)
        if (bytes_of(rank, block) && block_home(rank->job, block) == HOME_PASSING)
            shared_discard(rank->blocks[block], rank_passing_stride(rank, block));
    return team_barrier(rank->team, err);
}
