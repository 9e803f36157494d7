/* Collectives between three simulated GPUs through the host, on slices of several pieces. A model
 * with buckets that large is slow to train on the simulator. */
#include "parallel/shared_group.h"
#include "parallel/transport.h"

#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>

#undef fail /* cmocka has its own */
#include <cmocka.h>

enum { RANKS = 3 };

typedef struct TestRank {
    SharedGroupMember member;
    Communicator *comm;
    int64_t slice;
    int64_t *host, *values, *received;
    int64_t wrong;
    Error err;
    bool ran;
} TestRank;

static int64_t value(int64_t rank, int64_t i)
{
    return (i + 1) * (1000 * rank + 1);
}

static int64_t sum(int64_t i)
{
    return value(0, i) + value(1, i) + value(2, i);
}

static size_t vector_bytes(const TestRank *self)
{
    return RANKS * self->slice * sizeof(int64_t);
}

static bool fill(TestRank *self)
{
    for (int64_t i = 0; i < RANKS * self->slice; i++)
        self->host[i] = value(self->comm->group->rank, i);
    return cuda_backend.upload(self->comm->device, self->values, self->host, vector_bytes(self),
                               &self->err);
}

static bool fetch(TestRank *self, const int64_t *from)
{
    return cuda_backend.download(self->comm->device, self->host, from, vector_bytes(self),
                                 &self->err);
}

static bool count_wrong(TestRank *self)
{
    Communicator *comm = self->comm;
    const Transport *transport = comm->transport;
    Error *err = &self->err;
    int64_t slice = self->slice, all = RANKS * slice, own = comm->group->rank * slice;
    int64_t slice_bytes = slice * (int64_t)sizeof(int64_t);

    if (!fill(self) || !transport->reduce_scatter(comm, self->values, slice, err) ||
        !fetch(self, self->values))
        return false;
    for (int64_t i = own; i < own + slice; i++)
        self->wrong += self->host[i] != sum(i);

    if (!fill(self) || !transport->all_reduce(comm, self->values, all, err) ||
        !fetch(self, self->values))
        return false;
    for (int64_t i = 0; i < all; i++)
        self->wrong += self->host[i] != sum(i);

    /* With no wait between them, the second reuses slots whose uploads are still queued. */
    if (!fill(self) ||
        !transport->all_to_all(comm, self->received, self->values, slice_bytes, err) ||
        !transport->all_gather(comm, self->values, slice_bytes, err) || !fetch(self, self->values))
        return false;
    for (int64_t i = 0; i < all; i++)
        self->wrong += self->host[i] != value(i / slice, i);
    if (!fetch(self, self->received))
        return false;
    for (int64_t i = 0; i < all; i++)
        self->wrong += self->host[i] != value(i / slice, own + i % slice);
    return true;
}

static bool allocate(int64_t **vector, TestRank *self)
{
    return self->comm->transport->allocate((void **)vector, self->comm, vector_bytes(self),
                                           &self->err);
}

static void *rank_main(void *argument)
{
    TestRank *self = argument;
    ProcessGroup *group = &self->member.group;
    ScratchArena arena = {0};
    self->host = arena_allocate(&arena, vector_bytes(self));
    Device *device;
    self->ran = cuda_backend.open(&device, group->rank, &self->err) &&
                comm_open(&self->comm, &host_transport, group, device, &self->err) &&
                allocate(&self->values, self) && allocate(&self->received, self) &&
                count_wrong(self);
    if (!self->ran)
        group_fail(group, &self->err);
    if (self->comm)
        self->comm->transport->close(self->comm, !self->ran);
    cuda_backend.close(device);
    return NULL;
}

static void slices_longer_than_the_pinned_buffer_arrive_whole(void **state)
{
    (void)state;
    Error err;
    SharedGroup *shared;
    assert_true(shared_group_new(&shared, -1, RANKS, 60, &err));
    /* Four whole pieces and a short one. */
    int64_t slice = transport_staging_bytes(RANKS) / RANKS / (int64_t)sizeof(int64_t) + 5;
    TestRank ranks[RANKS];
    pthread_t threads[RANKS];
    for (int i = 0; i < RANKS; i++) {
        ranks[i] = (TestRank){shared_group_join(shared, -1, i), .slice = slice};
        assert_int_equal(pthread_create(&threads[i], NULL, rank_main, &ranks[i]), 0);
    }
    for (int i = 0; i < RANKS; i++)
        pthread_join(threads[i], NULL);
    for (int i = 0; i < RANKS; i++) {
        if (!ranks[i].ran)
            fail_msg("%s", ranks[i].err.message);
        assert_int_equal(ranks[i].wrong, 0);
        shared_group_leave(&ranks[i].member);
    }
    shared_group_free(shared);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(slices_longer_than_the_pinned_buffer_arrive_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
