#include "kernels/cuda/deposit.h"

#include "kernels/cuda/device.cuh"

/* A thread per byte. Indexing the arguments by thread would make each copy them to its stack. */
CUDA_KERNEL(deposit_kernel, DepositArguments)
{
    for (uint32_t i = 0; i < DEPOSIT_BYTES; i++)
        if (i == threadIdx.x && i < a.count)
            a.to[i] = a.bytes[i];
}
