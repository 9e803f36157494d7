/* Small helpers that C, the CUDA kernels and the simulator's C++ all include. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Marks a function that both the host and the CUDA kernels compile. */
#ifdef __CUDACC__
#define PORTABLE static inline __host__ __device__
#else
#define PORTABLE static inline
#endif

#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#define BIT(index) (1U << (index))
#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

PORTABLE int64_t smaller(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

PORTABLE int64_t larger(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

PORTABLE int64_t divide_up(int64_t value, int64_t divisor)
{
    return (value + divisor - 1) / divisor;
}

PORTABLE int64_t round_up(int64_t value, int64_t multiple)
{
    return divide_up(value, multiple) * multiple;
}

/* A run of consecutive things. */
typedef struct Range {
    int64_t first;
    int64_t count;
} Range;

/* Part `index` of `total` things dealt into `parts` runs; the first runs take the remainder. */
PORTABLE Range range_part(int64_t total, int64_t parts, int64_t index)
{
    Range part = {index * (total / parts) + smaller(index, total % parts),
                  total / parts + (index < total % parts)};
    return part;
}
