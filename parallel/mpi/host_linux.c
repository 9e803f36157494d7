#include "base/os/system.h"
#include "parallel/mpi/host.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

Member member_describe(int host_leader)
{
    Member member = {.host_leader = host_leader, .process = getpid()};
    gethostname(member.host, sizeof member.host - 1);
    cpu_set_t allowed;
    static_assert(sizeof allowed == sizeof member.affinity, "a member holds one cpu_set_t");
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        memset(&allowed, 0xff, sizeof allowed);
    memcpy(member.affinity, &allowed, sizeof allowed);
    int cores = system_cores();
    member.quota = cores < CPU_COUNT(&allowed) ? cores : INT_MAX;
    return member;
}

HostLoad host_load(const Member *members, int count, int leader)
{
    HostLoad load = {.name = members[leader].host};
    cpu_set_t all;
    CPU_ZERO(&all);
    for (int rank = leader; rank < count; rank++) {
        if (members[rank].host_leader != leader)
            continue;
        cpu_set_t own;
        memcpy(&own, members[rank].affinity, sizeof own);
        CPU_OR(&all, &all, &own);
        load.ranks++;
    }
    load.cores = (int)smaller(CPU_COUNT(&all), members[leader].quota);
    return load;
}

bool member_exists(const Member *member)
{
    return kill(member->process, 0) == 0;
}

bool member_open_file(int *descriptor, const Member *owner, int theirs, Error *err)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", owner->process, theirs);
    *descriptor = open(path, O_RDWR | O_CLOEXEC);
    return *descriptor >= 0 || fail(err,
                                    "cannot share memory through %s: %s; the tasks of a host need "
                                    "one user and one PID namespace",
                                    path, strerror(errno));
}
