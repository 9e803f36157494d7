#include "parallel/process_group.h"

bool group_barrier(ProcessGroup *group, Error *err)
{
    return group->kind->barrier(group, err);
}

bool group_broadcast(ProcessGroup *group, void *data, size_t bytes, Error *err)
{
    return group->size == 1 || group->kind->broadcast(group, data, bytes, err);
}

bool group_share(void **memory, ProcessGroup *group, size_t bytes, Error *err)
{
    return group->kind->share(memory, group, bytes, err);
}

bool group_healthy(ProcessGroup *group, Error *err)
{
    return group->kind->healthy(group, err);
}

void group_heartbeat(ProcessGroup *group, Activity activity)
{
    group->kind->note(group, activity);
}

void group_fail(ProcessGroup *group, Error *err)
{
    group->kind->report(group, err);
}
