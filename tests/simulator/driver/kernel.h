/* Between the driver and the kernels, which are compiled as host C++. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <vector_types.h>

#ifdef __cplusplus
extern "C" {
#endif

#define SIM_POINTER_MARK 0x504f494e54455200ULL

typedef struct SimKernel {
    const char *name;
    void (*thread)(const void *arguments);
    size_t argument_bytes;
    /* Fills in arguments whose pointers are all SIM_POINTER_MARK, and whose numbers are 0. */
    void (*mark_pointers)(void *arguments);
    /* The __shared__ arrays of all kernels in the same binary: see shared.ld. */
    char *shared_start, *shared_end;
    struct SimKernel *next;
} SimKernel;

void sim_register(SimKernel *kernel);

/* Of the running thread. One kernel runs at a time in a process, whatever the device. */
typedef struct SimPlace {
    uint3 thread, block, block_size, grid_size;
} SimPlace;

extern SimPlace sim_place;

/* `site` is "file:line". */
void sim_barrier(const char *site);
/* Returns the value that lane `source` offers, or poison if that lane takes no part. */
uint64_t sim_shuffle(unsigned mask, uint64_t value, unsigned source, const char *site);
void sim_misaligned(size_t bytes, const char *site);

/* Runs every thread of the grid. `salt` and the seed decide the order. */
void sim_run_grid(const SimKernel *kernel, const void *arguments, uint3 grid, uint3 block,
                  int salt);

#ifdef __cplusplus
}
#endif
