/* What all kernels share. The simulator compiles them as host C++, and then defines CUDA_KERNEL,
 * CUDA_BOUNDED_KERNEL and CUDA_CHECK_ALIGNED itself. */
#pragma once

#include "kernels/cuda/common/launch.h"
#include "kernels/kernels.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <math.h>
#include <type_traits>

/* Four blocks per SM allow 64 registers. Without the bound, ptxas spills to get below 32. */
#ifndef CUDA_KERNEL
#define CUDA_BOUNDED_KERNEL(name, Arguments, blocks) \
    extern "C" __global__ void __launch_bounds__(BLOCK_THREADS, blocks) name(const Arguments a)
#define CUDA_KERNEL(name, Arguments) CUDA_BOUNDED_KERNEL(name, Arguments, 4)
#endif

#ifndef CUDA_CHECK_ALIGNED
#define CUDA_CHECK_ALIGNED(pointer, bytes)
#endif

#define DEVICE static __device__ __forceinline__

/* For a loop over an array that must stay in registers. */
#define UNROLLED _Pragma("unroll")

/* The low-precision types. They move in pairs, and round to nearest even: a pair in one instruction
 * from compute capability 8.0 on. */
struct Bf16 {
    uint16_t bits;

    /* A bf16 is the high half of a float. */
    DEVICE float2 widen(uint32_t pair)
    {
        return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000)};
    }

    DEVICE uint32_t round(float low, float high)
    {
        __nv_bfloat162_raw pair = __floats2bfloat162_rn(low, high);
        return pair.x | (uint32_t)pair.y << 16;
    }
};

struct F16 {
    uint16_t bits;

    DEVICE float2 widen(uint32_t pair)
    {
        return __half22float2(__half2_raw{(uint16_t)pair, (uint16_t)(pair >> 16)});
    }

    DEVICE uint32_t round(float low, float high)
    {
        __half2_raw pair = __floats2half2_rn(low, high);
        return pair.x | (uint32_t)pair.y << 16;
    }
};

template <typename T>
constexpr bool is_low_precision = std::is_same_v<T, Bf16> || std::is_same_v<T, F16>;

/* For a type that is known only at run time: calls function(T{}) with float, Bf16 or F16. */
template <typename Function> DEVICE auto with_type(DataType type, Function function)
{
    if (type == TYPE_BF16)
        return function(Bf16{});
    if (type == TYPE_F16)
        return function(F16{});
    return function(float{});
}

/* Starts a function template over the element type T and the vector width W, and instantiates a
 * kernel for each VectorFormat. A low-precision vector is eight floats in registers, so those
 * variants get three blocks per SM, or 80 registers. */
#define VECTOR_KERNEL(name, Arguments) VECTOR_VARIANTS(name, Arguments, 4, 3)

#define VECTOR_VARIANTS(name, Arguments, blocks, x8_blocks)            \
    template <typename T, int W> DEVICE void name(const Arguments &a); \
    VECTOR_VARIANT(name, Arguments, f32x1, float, 1, blocks)           \
    VECTOR_VARIANT(name, Arguments, bf16x1, Bf16, 1, blocks)           \
    VECTOR_VARIANT(name, Arguments, f16x1, F16, 1, blocks)             \
    VECTORIZED_VARIANTS(name, Arguments, blocks, x8_blocks)            \
    template <typename T, int W> DEVICE void name(const Arguments &a)

/* Cards before Turing never run bf16, and spill registers in it unless it is left unbounded. */
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 750
#define BLOCKS_FOR(T, blocks) (std::is_same_v<T, Bf16> ? 1 : (blocks))
#else
#define BLOCKS_FOR(T, blocks) blocks
#endif

#define VECTORIZED_VARIANTS(name, Arguments, blocks, x8_blocks)                                   \
    VECTOR_VARIANT(name, Arguments, f32x4, float, F32_PER_VECTOR, blocks)                         \
    VECTOR_VARIANT(name, Arguments, bf16x8, Bf16, HALVES_PER_VECTOR, BLOCKS_FOR(Bf16, x8_blocks)) \
    VECTOR_VARIANT(name, Arguments, f16x8, F16, HALVES_PER_VECTOR, x8_blocks)

#define VECTOR_VARIANT(name, Arguments, suffix, T, W, blocks) \
    CUDA_BOUNDED_KERNEL(name##_##suffix, Arguments, blocks)   \
    {                                                         \
        name<T, W>(a);                                        \
    }

/* W elements, like float4. The alignment makes a load or store one instruction for each 16
 * bytes. */
template <int W, typename T = float>
struct alignas(W * sizeof(T) < VECTOR_BYTES ? W * sizeof(T) : (size_t)VECTOR_BYTES) Vec {
    T at[W];
};

template <int W, typename T> DEVICE Vec<W, T> load(const T *from)
{
    CUDA_CHECK_ALIGNED(from, alignof(Vec<W, T>));
    return *reinterpret_cast<const Vec<W, T> *>(from);
}

template <int W, typename T> DEVICE void store(T *to, Vec<W, T> vector)
{
    CUDA_CHECK_ALIGNED(to, alignof(Vec<W, T>));
    *reinterpret_cast<Vec<W, T> *>(to) = vector;
}

template <int W> DEVICE Vec<W> vec_of(float value)
{
    Vec<W> vector;
    for (int i = 0; i < W; i++)
        vector.at[i] = value;
    return vector;
}

template <int W> DEVICE Vec<W> vec_add(Vec<W> a, Vec<W> b)
{
    for (int i = 0; i < W; i++)
        a.at[i] += b.at[i];
    return a;
}

template <int W> DEVICE Vec<W> vec_multiply(Vec<W> a, Vec<W> b)
{
    for (int i = 0; i < W; i++)
        a.at[i] *= b.at[i];
    return a;
}

/* A vector as it lies in a tensor of T. */
template <typename T, int W>
using Stored =
    std::conditional_t<is_low_precision<T> && W != 1, Vec<(W + 1) / 2, uint32_t>, Vec<W, T>>;

template <typename T, int W> DEVICE Stored<T, W> load_stored(const void *tensor, uint32_t index)
{
    const T *from = static_cast<const T *>(tensor) + index;
    CUDA_CHECK_ALIGNED(from, alignof(Stored<T, W>));
    return *reinterpret_cast<const Stored<T, W> *>(from);
}

/* Gives zeros if the tensor is NULL. */
template <typename T, int W> DEVICE Stored<T, W> load_if_given(const void *tensor, uint32_t index)
{
    return tensor ? load_stored<T, W>(tensor, index) : Stored<T, W>{};
}

template <typename T, int W>
DEVICE void store_stored(void *tensor, uint32_t index, Stored<T, W> stored)
{
    T *to = static_cast<T *>(tensor) + index;
    CUDA_CHECK_ALIGNED(to, alignof(Stored<T, W>));
    *reinterpret_cast<Stored<T, W> *>(to) = stored;
}

template <typename T, int W> DEVICE Vec<W> to_float(Stored<T, W> stored)
{
    Vec<W> values;
    if constexpr (!is_low_precision<T>) {
        for (int i = 0; i < W; i++)
            values.at[i] = (float)stored.at[i];
    } else if constexpr (W == 1) {
        values.at[0] = T::widen(stored.at[0].bits).x;
    } else {
        for (int i = 0; i < W / 2; i++) {
            float2 pair = T::widen(stored.at[i]);
            values.at[2 * i] = pair.x;
            values.at[2 * i + 1] = pair.y;
        }
    }
    return values;
}

template <typename T, int W> DEVICE Stored<T, W> to_stored(Vec<W> values)
{
    Stored<T, W> stored;
    if constexpr (!is_low_precision<T>) {
        stored = values;
    } else if constexpr (W == 1) {
        stored.at[0].bits = (uint16_t)T::round(values.at[0], 0);
    } else {
        for (int i = 0; i < W / 2; i++)
            stored.at[i] = T::round(values.at[2 * i], values.at[2 * i + 1]);
    }
    return stored;
}

/* Elements of a tensor of T, as floats. */
template <typename T, int W> DEVICE Vec<W> load_as(const void *tensor, uint32_t index)
{
    return to_float<T, W>(load_stored<T, W>(tensor, index));
}

template <typename T, int W> DEVICE void store_as(void *tensor, uint32_t index, Vec<W> values)
{
    store_stored<T, W>(tensor, index, to_stored<T>(values));
}

/* The same for a whole vector, which is marked to leave the L2 cache before anything else. */
template <typename T, int W> DEVICE void stream_as(void *tensor, uint32_t index, Vec<W> values)
{
#ifdef __CUDA_ARCH__
    static_assert(sizeof(Stored<T, W>) == sizeof(uint4));
    Stored<T, W> stored = to_stored<T>(values);
    __stcs(reinterpret_cast<uint4 *>(static_cast<T *>(tensor) + index),
           *reinterpret_cast<const uint4 *>(&stored));
#else
    store_as<T>(tensor, index, values);
#endif
}

/* The same for a type that is known only at run time, and a tensor of any size. */
template <int W> DEVICE Vec<W> load_typed(DataType type, const void *tensor, size_t index)
{
    return with_type(type, [&](auto element) {
        using T = decltype(element);
        return load_as<T, W>(static_cast<const T *>(tensor) + index, 0);
    });
}

template <int W> DEVICE void store_typed(DataType type, void *tensor, size_t index, Vec<W> values)
{
    with_type(type, [&](auto element) {
        using T = decltype(element);
        store_as<T>(static_cast<T *>(tensor) + index, 0, values);
    });
}

/* Starts a line on its way to the L2 cache, which unlike an early load takes no register. */
DEVICE void prefetch(const void *address)
{
#ifdef __CUDA_ARCH__
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#else
    (void)address;
#endif
}

/* One instruction, accurate to 2 ulp. Subnormal results are 0, which exp2f spends more on. */
DEVICE float quick_exp2(float x)
{
#ifdef __CUDA_ARCH__
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
#else
    return x < -126 ? 0.0F : exp2f(x);
#endif
}

/* One instruction too, accurate to 1 ulp. */
DEVICE float quick_reciprocal(float x)
{
#ifdef __CUDA_ARCH__
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
#else
    return fabsf(x) > 0x1p126F ? 0.0F : 1 / x;
#endif
}

constexpr float LOG2_E = 1.44269504F;

DEVICE uint32_t thread_index()
{
    return blockIdx.x * BLOCK_THREADS + threadIdx.x;
}

DEVICE uint32_t warp_index()
{
    return blockIdx.x * BLOCK_WARPS + threadIdx.x / WARP_THREADS;
}

DEVICE uint32_t lane_index()
{
    return threadIdx.x % WARP_THREADS;
}

DEVICE bool is_lane_zero()
{
    return lane_index() == 0;
}

struct Sum {
    template <typename T> DEVICE T combine(T a, T b)
    {
        return a + b;
    }
};

/* Max and Min may drop a NaN. */
struct Max {
    template <typename T> DEVICE T combine(T a, T b)
    {
        return a > b ? a : b;
    }
};

struct Min {
    template <typename T> DEVICE T combine(T a, T b)
    {
        return a < b ? a : b;
    }
};

/* An all-reduce, in a fixed order, over those threads of a warp or block (THREADS) whose indices
 * are equal modulo `lanes`, a power of two up to 32. All threads must call it. */
template <typename Operation, int THREADS, typename T> DEVICE T reduce(T value, uint32_t lanes = 1)
{
    for (uint32_t distance = WARP_THREADS / 2; distance >= lanes; distance /= 2)
        value = Operation::combine(value, __shfl_xor_sync(0xffffffff, value, distance));
    if (THREADS == WARP_THREADS)
        return value;

    __shared__ T of_warps[BLOCK_THREADS];
    of_warps[threadIdx.x] = value;
    __syncthreads();
    uint32_t lane = lane_index();
    value = of_warps[lane];
    for (int warp = 1; warp < BLOCK_WARPS; warp++)
        value = Operation::combine(value, of_warps[warp * WARP_THREADS + lane]);
    __syncthreads();
    return value;
}
