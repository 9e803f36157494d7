/* What a rank can find out about its host and the other ranks there, none of which it started. */
#pragma once

#include "base/error.h"
#include "base/os/system.h"

/* A rank's process, as it describes itself to the others. */
typedef struct Member {
    char host[72];
    int host_leader; /* the lowest rank on its host */
    int process;
    int quota; /* in cores, or INT_MAX */
    CoreSet affinity;
} Member;

Member member_describe(int host_leader);

/* The ranks on the host of `leader`, and the cores that they may use between them. */
typedef struct HostLoad {
    const char *name;
    int ranks;
    int cores;
} HostLoad;

HostLoad host_load(const Member *members, int count, int leader);

/* The cores that a rank may keep busy beside the others of its host; at least 1. */
int host_core_share(const Member *members, int count, int rank);

/* For a member on this host. */
bool member_exists(const Member *member);
