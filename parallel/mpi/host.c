#include "parallel/mpi/host.h"

#include <limits.h>
#include <signal.h>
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

bool member_exists(const Member *member)
{
    return kill(member->process, 0) == 0;
}
