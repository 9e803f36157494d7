/* The device side of row_mapping.h. */
#pragma once

#include "kernels/cuda/common/device.cuh"
#include "kernels/cuda/common/row_mapping.h"

/* A thread's share of its row: the vectors that start at columns first, first + step and so on. */
struct RowThread {
    uint32_t row; /* past the last for the spare warps of the last block */
    uint32_t first;
    uint32_t step;
};

DEVICE RowThread row_thread(const RowMapping &mapping)
{
    return {mapping.threads == WARP_THREADS ? warp_index() : blockIdx.x,
            (threadIdx.x & (mapping.threads - 1)) * mapping.format.width,
            mapping.threads * mapping.format.width};
}

/* An all-reduce over the threads of one row, which must all call it. */
template <typename Operation, typename T> DEVICE T row_reduce(const RowMapping &mapping, T value)
{
    return mapping.threads == WARP_THREADS ? reduce<Operation, WARP_THREADS>(value)
                                           : reduce<Operation, BLOCK_THREADS>(value);
}
