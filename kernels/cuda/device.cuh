/* What all kernels share. The simulator compiles them as host C++, with its own first two macros.
 */
#pragma once

#include "kernels/cuda/launch.h"
#include "kernels/kernels.h"

#include <math.h>

/* Room for four blocks allows 64 registers. Left to itself, ptxas spills to get below 32. */
#ifndef CUDA_KERNEL
#define CUDA_KERNEL(name, Arguments) \
    extern "C" __global__ void __launch_bounds__(BLOCK_THREADS, 4) name(const Arguments a)
#endif

#ifndef CUDA_CHECK_ALIGNED
#define CUDA_CHECK_ALIGNED(pointer, bytes)
#endif

#define DEVICE static __device__ __forceinline__

/* Calls a function template with the pack width that the host chose. */
#define WITH_WIDTH(width, function, ...) \
    ((width) == WIDE ? function<WIDE>(__VA_ARGS__) : function<1>(__VA_ARGS__))

/* Its alignment is what makes a load or store one instruction. */
template <int W, typename T = float> struct alignas(W * sizeof(T)) Pack {
    T at[W];
};

template <int W, typename T> DEVICE Pack<W, T> load(const T *from)
{
    CUDA_CHECK_ALIGNED(from, W * sizeof(T));
    return *reinterpret_cast<const Pack<W, T> *>(from);
}

template <int W, typename T> DEVICE void store(T *to, Pack<W, T> pack)
{
    CUDA_CHECK_ALIGNED(to, W * sizeof(T));
    *reinterpret_cast<Pack<W, T> *>(to) = pack;
}

DEVICE uint32_t thread_index()
{
    return blockIdx.x * BLOCK_THREADS + threadIdx.x;
}

/* Unlike fmaxf, this keeps a NaN. */
DEVICE float activate(Activation activation, float x)
{
    return activation == ACTIVATION_RELU && x <= 0 ? 0.0F : x;
}

/* The slope of the activation where its result is y. */
DEVICE float slope(Activation activation, float y)
{
    return activation == ACTIVATION_RELU && y == 0 ? 0.0F : 1.0F;
}

struct Sum {
    template <typename T> DEVICE T combine(T a, T b)
    {
        return a + b;
    }
};

/* These two may drop a NaN. */
struct Largest {
    template <typename T> DEVICE T combine(T a, T b)
    {
        return a > b ? a : b;
    }
};

struct Smallest {
    template <typename T> DEVICE T combine(T a, T b)
    {
        return a < b ? a : b;
    }
};

/* Combines, in a fixed order, the values of those threads of a warp or block (THREADS) whose
 * indices are equal modulo `lanes`, a power of two up to a warp. All call, and all get a result. */
template <typename Operation, int THREADS, typename T> DEVICE T reduce(T value, uint32_t lanes = 1)
{
    for (uint32_t distance = WARP_THREADS / 2; distance >= lanes; distance /= 2)
        value = Operation::combine(value, __shfl_xor_sync(0xffffffff, value, distance));
    if (THREADS == WARP_THREADS)
        return value;

    __shared__ T of_warps[BLOCK_THREADS];
    of_warps[threadIdx.x] = value;
    __syncthreads();
    uint32_t lane = threadIdx.x % WARP_THREADS;
    value = of_warps[lane];
    for (int warp = 1; warp < BLOCK_WARPS; warp++)
        value = Operation::combine(value, of_warps[warp * WARP_THREADS + lane]);
    __syncthreads();
    return value;
}
