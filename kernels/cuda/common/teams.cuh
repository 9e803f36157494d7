/* The kernels' side of teams.h. */
#pragma once

#include "kernels/cuda/common/device.cuh"
#include "kernels/cuda/common/teams.h"

/* A thread's share: the packs of its row that start at columns first, first + step... */
struct TeamMember {
    uint32_t row; /* past the last for the spare warps of the last block */
    uint32_t first;
    uint32_t step;
};

DEVICE TeamMember member_of_thread(const Teams &teams)
{
    return {teams.threads == WARP_THREADS ? warp_index() : blockIdx.x,
            (threadIdx.x & (teams.threads - 1)) * teams.packing.width,
            teams.threads * teams.packing.width};
}

/* All of a team call, and all get the result. */
template <typename Operation, typename T> DEVICE T team_reduce(const Teams &teams, T value)
{
    return teams.threads == WARP_THREADS ? reduce<Operation, WARP_THREADS>(value)
                                         : reduce<Operation, BLOCK_THREADS>(value);
}
