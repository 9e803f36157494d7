/* Lets a transport that works on host memory serve a GPU: each device vector has a twin on the
 * host, which is filled before a collective and copied back after it. */
#include "parallel/transport.h"

#include <assert.h>
#include <stdlib.h>

typedef struct StagedLink {
    Link link;
    Link *inner;
    struct Twin {
        char *device;
        char *host;
    } twins[MAX_LINK_VECTORS];
    int twin_count;
} StagedLink;

static void close_link(Link *link, bool failed)
{
    Link *inner = ((StagedLink *)link)->inner;
    inner->transport->close(inner, failed);
    free(link);
}

static bool allocate(void **memory, Link *link, size_t bytes, Error *err)
{
    StagedLink *staged = (StagedLink *)link;
    void *host = NULL;
    /* A lone rank exchanges nothing, so it never has to wait for its device. */
    if (!link->device->backend->allocate(memory, link->device, bytes, err) ||
        (link->team->size > 1 &&
         !staged->inner->transport->allocate(&host, staged->inner, bytes, err)))
        return false;
    assert(staged->twin_count < MAX_LINK_VECTORS);
    staged->twins[staged->twin_count++] = (struct Twin){*memory, host};
    return true;
}

static const struct Twin *twin_of(Link *link, void *device_memory)
{
    const struct Twin *twin = ((StagedLink *)link)->twins;
    while (twin->device != device_memory)
        twin++;
    return twin;
}

static bool to_host(Link *link, const struct Twin *twin, Range part, int64_t unit, Error *err)
{
    return !part.count || link->device->backend->download(
                              link->device, twin->host + part.first * unit,
                              twin->device + part.first * unit, part.count * unit, err);
}

static bool to_device(Link *link, const struct Twin *twin, Range part, int64_t unit, Error *err)
{
    return !part.count ||
           link->device->backend->upload(link->device, twin->device + part.first * unit,
                                         twin->host + part.first * unit, part.count * unit, err);
}

static bool all_reduce(Link *link, int64_t *values, Range part, Error *err)
{
    Link *inner = ((StagedLink *)link)->inner;
    const struct Twin *twin = twin_of(link, values);
    return !twin->host || (to_host(link, twin, part, sizeof *values, err) &&
                           inner->transport->all_reduce(inner, (int64_t *)twin->host, part, err) &&
                           to_device(link, twin, part, sizeof *values, err));
}

static bool reduce(Link *link, int64_t *values, int64_t slice, Range part, Error *err)
{
    Link *inner = ((StagedLink *)link)->inner;
    const struct Twin *twin = twin_of(link, values);
    Range own = slice_overlap(part, slice, link->team->rank);
    return !twin->host ||
           (to_host(link, twin, part, sizeof *values, err) &&
            inner->transport->reduce(inner, (int64_t *)twin->host, slice, part, err) &&
            to_device(link, twin, own, sizeof *values, err));
}

static bool all_gather(Link *link, void *data, int64_t slice, Range part, Error *err)
{
    Link *inner = ((StagedLink *)link)->inner;
    const struct Twin *twin = twin_of(link, data);
    Range own = slice_overlap(part, slice, link->team->rank);
    return !twin->host || (to_host(link, twin, own, 1, err) &&
                           inner->transport->all_gather(inner, twin->host, slice, part, err) &&
                           to_device(link, twin, part, 1, err));
}

static const Transport staged_transport = {
    .name = "staged",
    .close = close_link,
    .allocate = allocate,
    .all_reduce = all_reduce,
    .reduce = reduce,
    .all_gather = all_gather,
};

bool link_open(Link **link, const Transport *transport, Team *team, Device *device, Error *err)
{
    if (!transport->on_host || device->backend->is_host)
        return transport->open(link, team, device, err);
    StagedLink *staged = calloc(1, sizeof *staged);
    if (!staged)
        return fail_memory(err, "no memory for a transport");
    if (!transport->open(&staged->inner, team, device, err)) {
        free(staged);
        return false;
    }
    staged->link = *staged->inner;
    staged->link.transport = &staged_transport;
    *link = &staged->link;
    return true;
}
