#include "parallel/mpi/host.h"

#include "base/os/process.h"

#include <limits.h>
#include <unistd.h>

Member member_describe(int host_leader)
{
    Member member = {.host_leader = host_leader, .process = getpid()};
    gethostname(member.host, sizeof member.host - 1);
    member.affinity = system_affinity();
    int cores = system_cores();
    member.quota = cores < core_set_count(&member.affinity) ? cores : INT_MAX;
    return member;
}

HostLoad host_load(const Member *members, int count, int leader)
{
    HostLoad load = {.name = members[leader].host};
    CoreSet all = {0};
    for (int rank = leader; rank < count; rank++) {
        if (members[rank].host_leader != leader)
            continue;
        for (int i = 0; i < COUNT_OF(all.words); i++)
            all.words[i] |= members[rank].affinity.words[i];
        load.ranks++;
    }
    load.cores = (int)smaller(core_set_count(&all), members[leader].quota);
    return load;
}

static bool share_a_core(const Member *one, const Member *other)
{
    uint64_t common = 0;
    for (int i = 0; i < COUNT_OF(one->affinity.words); i++)
        common |= one->affinity.words[i] & other->affinity.words[i];
    return common;
}

int host_core_share(const Member *members, int count, int rank)
{
    const Member *own = &members[rank];
    int host_ranks = 1;
    int sharers = 1;
    for (int other = 0; other < count; other++) {
        if (other == rank || members[other].host_leader != own->host_leader)
            continue;
        host_ranks++;
        sharers += share_a_core(own, &members[other]);
    }
    int by_affinity = core_set_count(&own->affinity) / sharers;
    int by_quota = own->quota / host_ranks;
    return (int)larger(smaller(by_affinity, by_quota), 1);
}

bool member_exists(const Member *member)
{
    return process_exists(member->process);
}
