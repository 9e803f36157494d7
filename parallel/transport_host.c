/* Collectives through the memory of one host. Every rank's vectors lie in one shared block, so an
 * owner reads the others' directly and nothing is copied twice. */
#include "parallel/transport.h"

#include "base/shared_memory.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

enum { TILE = 2048 }; /* elements summed over all ranks while they stay in cache */

typedef struct HostLink {
    Link link;
    struct Vector {
        char *own;
        int64_t stride; /* from one rank's copy to the next */
    } vectors[MAX_LINK_VECTORS];
    int vector_count;
} HostLink;

static bool available(Error *err)
{
    (void)err;
    return true;
}

static bool open_link(Link **link, Team *team, Device *device, Error *err)
{
    assert(team->host_size == team->size);
    HostLink *host = calloc(1, sizeof *host);
    if (!host)
        return fail_memory(err, "no memory for a transport");
    host->link = (Link){.transport = &host_transport, .team = team, .device = device};
    *link = &host->link;
    return true;
}

static void close_link(Link *link, bool failed)
{
    (void)failed;
    free(link);
}

static bool allocate(void **memory, Link *link, size_t bytes, Error *err)
{
    HostLink *host = (HostLink *)link;
    int64_t stride = round_up((int64_t)bytes, shared_grain(bytes));
    void *block;
    if (!team_share(&block, link->team, stride * link->team->size, err))
        return false;
    *memory = (char *)block + link->team->rank * stride;
    shared_claim(*memory, bytes);
    assert(host->vector_count < MAX_LINK_VECTORS);
    host->vectors[host->vector_count++] = (struct Vector){*memory, stride};
    return true;
}

/* Another rank's copy of one of this rank's vectors. */
static void *copy_of(Link *link, void *own, int rank)
{
    const struct Vector *vector = ((HostLink *)link)->vectors;
    while (vector->own != own)
        vector++;
    return vector->own + (rank - link->team->rank) * vector->stride;
}

/* Unsigned, because the sum of a step that will be skipped may wrap. */
static void add(uint64_t *restrict sum, const uint64_t *restrict terms, int64_t count)
{
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        sum[i] += terms[i];
}

static void sum_into_own(Link *link, int64_t *values, Range part)
{
    for (int64_t first = part.first, end = first + part.count; first < end; first += TILE)
        for (int rank = 0; rank < link->team->size; rank++)
            if (rank != link->team->rank)
                add((uint64_t *)values + first, (uint64_t *)copy_of(link, values, rank) + first,
                    smaller(TILE, end - first));
}

static bool all_reduce(Link *link, int64_t *values, Range part, Error *err)
{
    Team *team = link->team;
    if (!team_barrier(team, err))
        return false;
    Range own = range_part(part.count, team->size, team->rank);
    own.first += part.first;
    sum_into_own(link, values, own);
    for (int rank = 0; rank < team->size; rank++)
        if (rank != team->rank)
            memcpy((int64_t *)copy_of(link, values, rank) + own.first, values + own.first,
                   own.count * sizeof *values);
    return team_barrier(team, err);
}

static bool reduce(Link *link, int64_t *values, int64_t slice, Range part, Error *err)
{
    if (!team_barrier(link->team, err))
        return false;
    sum_into_own(link, values, slice_overlap(part, slice, link->team->rank));
    return team_barrier(link->team, err);
}

static bool all_gather(Link *link, void *data, int64_t slice, Range part, Error *err)
{
    if (!team_barrier(link->team, err))
        return false;
    for (int rank = 0; rank < link->team->size; rank++) {
        Range owned = slice_overlap(part, slice, rank);
        if (rank != link->team->rank && owned.count)
            memcpy((char *)data + owned.first, (char *)copy_of(link, data, rank) + owned.first,
                   owned.count);
    }
    return team_barrier(link->team, err);
}

const Transport host_transport = {
    .name = "host",
    .on_host = true,
    .shares_memory = true,
    .available = available,
    .open = open_link,
    .close = close_link,
    .allocate = allocate,
    .all_reduce = all_reduce,
    .reduce = reduce,
    .all_gather = all_gather,
};
