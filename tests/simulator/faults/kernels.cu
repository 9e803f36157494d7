#include "tests/simulator/faults/scenarios.h"

static unsigned place()
{
    return blockIdx.x * blockDim.x + threadIdx.x;
}

CUDA_KERNEL(fill, Arguments)
{
    a.data.to[place()] = static_cast<float>(a.value);
}

CUDA_KERNEL(copy, Arguments)
{
    a.data.to[place()] = a.data.from[place()];
}

/* Each of the rest stores a.value everywhere, unless it is faulty. */
CUDA_KERNEL(read_after_write, Arguments)
{
    __shared__ unsigned cells[THREADS];
    cells[threadIdx.x] = blockIdx.x + a.value;
    if (!a.faulty)
        __syncthreads();
    a.data.to[place()] = static_cast<float>(cells[THREADS - 1 - threadIdx.x] - blockIdx.x);
}

/* The shuffles would hide the race from a scheduler that switched warps at each of them. */
CUDA_KERNEL(write_after_read, Arguments)
{
    __shared__ int cells[THREADS];
    cells[threadIdx.x] = a.value;
    __syncthreads();
    int value = __shfl_xor_sync(~0U, cells[THREADS - 1 - threadIdx.x], 1);
    if (!a.faulty)
        __syncthreads();
    cells[threadIdx.x] = 0;
    a.data.to[place()] = static_cast<float>(__shfl_sync(~0U, value, 0));
}

CUDA_KERNEL(unset_shared, Arguments)
{
    __shared__ float sum;
    if (threadIdx.x == 0)
        sum = (a.faulty ? sum * 0 : 0) + static_cast<float>(a.value);
    __syncthreads();
    a.data.to[place()] = sum;
}

CUDA_KERNEL(divergent_barrier, Arguments)
{
    if (!a.faulty || threadIdx.x < THREADS / 2)
        __syncthreads();
    a.data.to[place()] = static_cast<float>(a.value);
}

CUDA_KERNEL(divergent_shuffle, Arguments)
{
    int value = a.value;
    if (threadIdx.x % 32 < 16)
        value = __shfl_down_sync(a.faulty ? ~0U : 0xffff, value, 1, 16);
    __syncthreads();
    a.data.to[place()] = static_cast<float>(value);
}

CUDA_KERNEL(overrun, Arguments)
{
    a.data.to[place() + a.faulty] = static_cast<float>(a.value);
}

CUDA_KERNEL(misaligned, Arguments)
{
    CUDA_CHECK_ALIGNED(a.data.to + a.faulty, 16);
    a.data.to[place()] = static_cast<float>(a.value);
}
