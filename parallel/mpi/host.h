/* What a rank can find out about its host and the other ranks there, none of which it started. */
#pragma once

#include "base/error.h"

/* A rank's process, as it describes itself to the others. */
typedef struct Member {
    char host[72];
    int host_leader; /* the lowest rank on its host */
    int process;
    int quota; /* in cores, or INT_MAX */
    uint64_t affinity[16];
} Member;

Member member_describe(int host_leader);

/* The ranks on the host of `leader`, and the cores that they may use between them. */
typedef struct HostLoad {
    const char *name;
    int ranks;
    int cores;
} HostLoad;

HostLoad host_load(const Member *members, int count, int leader);

/* These two are for a member on this host. */
bool member_exists(const Member *member);
/* Opens the shared file that `owner` has open as `theirs`. */
bool member_open_file(int *descriptor, const Member *owner, int theirs, Error *err);
