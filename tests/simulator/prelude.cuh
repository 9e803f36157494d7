/* Included before each .cu file, so that it compiles as host C++. */
#pragma once

#include "tests/simulator/driver/kernel.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <math.h>
#include <new>
#include <string.h>
#include <type_traits>
#include <utility>
#include <vector_functions.h>

/* The toolkit's headers leave the other qualifiers empty on the host. */
#undef __shared__
#undef __forceinline__
#define __shared__ static
#define __forceinline__ inline

#define threadIdx (static_cast<const uint3 &>(sim_place.thread))
#define blockIdx (static_cast<const uint3 &>(sim_place.block))
#define blockDim (static_cast<const uint3 &>(sim_place.block_size))
#define gridDim (static_cast<const uint3 &>(sim_place.grid_size))

#define SIM_QUOTE(text) #text
#define SIM_TEXT(macro) SIM_QUOTE(macro)
#define SIM_SITE __FILE__ ":" SIM_TEXT(__LINE__)

/* Finds the pointers in a struct. A SimMarker converts to any scalar and to nothing else, so a list
 * of them initializes every scalar member, however deep in structs and arrays. */
struct SimMarker {
    template <typename T, typename = std::enable_if_t<std::is_scalar_v<T>>> operator T() const
    {
        if constexpr (std::is_pointer_v<T>)
            return reinterpret_cast<T>(SIM_POINTER_MARK);
        else
            return T();
    }
};

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wmissing-braces"
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"
template <typename Struct, size_t... I>
static auto sim_mark(void *to, std::index_sequence<I...>)
    -> decltype(void(Struct{(void(I), SimMarker())...}))
{
    new (to) Struct{(void(I), SimMarker())...};
}
#pragma GCC diagnostic pop

template <typename Struct, size_t COUNT, typename = void> constexpr bool sim_has_scalars = false;
template <typename Struct, size_t COUNT>
constexpr bool sim_has_scalars<
    Struct, COUNT, decltype(sim_mark<Struct>(nullptr, std::make_index_sequence<COUNT>()))> = true;

/* Bisects for the number of scalars. */
template <typename Struct, size_t LOW = 0, size_t HIGH = sizeof(Struct)>
static void sim_mark_pointers(void *to)
{
    constexpr size_t middle = (LOW + HIGH + 1) / 2;
    if constexpr (LOW == HIGH)
        sim_mark<Struct>(to, std::make_index_sequence<LOW>());
    else if constexpr (sim_has_scalars<Struct, middle>)
        sim_mark_pointers<Struct, middle, HIGH>(to);
    else
        sim_mark_pointers<Struct, LOW, middle - 1>(to);
}

extern "C" __attribute__((visibility("hidden"))) char sim_shared_start[], sim_shared_end[];

#define CUDA_KERNEL(name, Arguments)                                 \
    static void sim_body_##name(Arguments a);                        \
    static void sim_thread_##name(const void *arguments)             \
    {                                                                \
        sim_body_##name(*static_cast<const Arguments *>(arguments)); \
    }                                                                \
    __attribute__((constructor)) static void sim_register_##name()   \
    {                                                                \
        static SimKernel kernel = {#name,                            \
                                   sim_thread_##name,                \
                                   sizeof(Arguments),                \
                                   sim_mark_pointers<Arguments>,     \
                                   sim_shared_start,                 \
                                   sim_shared_end,                   \
                                   nullptr};                         \
        sim_register(&kernel);                                       \
    }                                                                \
    static void sim_body_##name(Arguments a)

#define CUDA_BOUNDED_KERNEL(name, Arguments, blocks) CUDA_KERNEL(name, Arguments)

#define CUDA_CHECK_ALIGNED(pointer, bytes) \
    (reinterpret_cast<uintptr_t>(pointer) % (bytes) ? sim_misaligned(bytes, SIM_SITE) : void())

#define __syncthreads() sim_barrier(SIM_SITE)

template <typename To, typename From> static inline To sim_bits(From from)
{
    To to = 0;
    memcpy(&to, &from, sizeof to < sizeof from ? sizeof to : sizeof from);
    return to;
}

enum SimShuffle { SIM_FROM_LANE, SIM_DOWN, SIM_XOR };

/* A warp is cut into sections of `width` lanes. A lane that would read from a later section gets
 * its own value back. */
template <typename T>
static inline T sim_exchange(SimShuffle kind, const char *site, unsigned mask, T value,
                             unsigned operand, unsigned width = 32)
{
    static_assert(sizeof(T) == 4 || sizeof(T) == 8, "shuffles move 32 or 64 bits");
    unsigned lane = (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % 32;
    unsigned first = lane & ~(width - 1);
    unsigned source = kind == SIM_FROM_LANE ? first + (operand & (width - 1))
                      : kind == SIM_DOWN    ? lane + operand % 32
                                            : lane ^ operand % 32;
    if (source >= first + width)
        source = lane;
    return sim_bits<T>(sim_shuffle(mask, sim_bits<uint64_t>(value), source, site));
}

#define __shfl_sync(...) sim_exchange(SIM_FROM_LANE, SIM_SITE, __VA_ARGS__)
#define __shfl_down_sync(...) sim_exchange(SIM_DOWN, SIM_SITE, __VA_ARGS__)
#define __shfl_xor_sync(...) sim_exchange(SIM_XOR, SIM_SITE, __VA_ARGS__)

/* Only the integer forms that CUDA has: float atomics make results depend on timing. Threads never
 * run at once here, so plain accesses do. */
#define SIM_ATOMIC(name, Type, result)                 \
    static inline Type name(Type *address, Type value) \
    {                                                  \
        Type old = *address;                           \
        *address = (result);                           \
        return old;                                    \
    }
#define SIM_ATOMICS(Type)                                              \
    SIM_ATOMIC(atomicAdd, Type, static_cast<Type>(0ULL + old + value)) \
    SIM_ATOMIC(atomicMax, Type, old > value ? old : value)             \
    SIM_ATOMIC(atomicOr, Type, old | value)                            \
    SIM_ATOMIC(atomicExch, Type, value)

SIM_ATOMICS(int)
SIM_ATOMICS(unsigned)
SIM_ATOMICS(unsigned long long)
SIM_ATOMIC(atomicMax, long long, old > value ? old : value)

static inline unsigned __float_as_uint(float value)
{
    return sim_bits<unsigned>(value);
}

static inline float __uint_as_float(unsigned bits)
{
    return sim_bits<float>(bits);
}

/* Saturates, and makes NaN the lowest value, as the GPU's instruction does. */
static inline long long __float2ll_rn(float value)
{
    if (value >= 0x1p63F)
        return INT64_MAX;
    return value >= -0x1p63F ? llrintf(value) : INT64_MIN;
}
