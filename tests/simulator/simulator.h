/* What the stand-in for libcuda offers the other stand-ins, beside the driver API.
 *
 * A `gpu` is a card's index on the machine, whatever CUDA_VISIBLE_DEVICES makes its ordinal. */
#pragma once

#include <cuda.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SIM_PRINTF __attribute__((format(printf, 1, 2)))
#define SIM_COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))

/* Every four bytes of undefined memory: NaN as 16 bits, float or double, and huge as an integer. */
#define SIM_POISON 0x7ff57ff5U

/* The API call that this thread is in, or whose work it is running. Reports start with it. */
extern _Thread_local const char *sim_call;

void sim_report(const char *format, ...) SIM_PRINTF;
/* For faults that real hardware would let pass, or answer with a hang. */
_Noreturn void sim_abort(const char *format, ...) SIM_PRINTF;

#define REQUIRE(condition, status, ...) \
    do {                                \
        if (!(condition)) {             \
            sim_report(__VA_ARGS__);    \
            return status;              \
        }                               \
    } while (0)

/* Success is zero in all four libraries. */
#define TRY(call)                         \
    do {                                  \
        __typeof__(call) status = (call); \
        if (status)                       \
            return status;                \
    } while (0)

/* Zeroed, and never NULL. */
void *sim_allocate(size_t bytes);
void sim_poison(void *memory, size_t bytes);
uint64_t sim_setting(const char *variable, uint64_t fallback);
uint64_t sim_seed(void);

/* SplitMix64. */
static inline uint64_t sim_random(uint64_t *state)
{
    uint64_t bits = *state += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}

static inline int64_t sim_min(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t sim_max(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

/* Of the current context, or -1. */
int sim_current_gpu(void);
/* Compute capability 8.6 is 86. */
int sim_capability(int gpu);

/* Counts the call that this thread is in, and says whether LOCKSTEP_SIM_FAIL makes it fail. */
bool sim_injected(int gpu);

/* A range of device memory. */
typedef struct Span {
    CUdeviceptr address;
    size_t bytes;
} Span;

static inline bool span_overlaps(Span a, Span b)
{
    return a.bytes && b.bytes && a.address < b.address + b.bytes && b.address < a.address + a.bytes;
}

/* Whether the span is aligned and lies within one allocation on that GPU. Reports why not. */
bool span_check(Span span, int gpu, size_t alignment, const char *name);
/* Where the span's bytes really are, for work that is running. Aborts if they have been freed. */
void *span_resolve(Span span);

/* For declare_tensors.c; a real driver lacks it. Until it is called with NULL,
 * what this thread queues may touch only the tensors that were declared. */
void sim_declare_tensor(const void *data, size_t bytes);

/* Something for a stream to do. `run` gets a copy of `arguments`, later, on the device's thread. */
typedef struct Task {
    /* Returns false to be called again: only a collective does, while it waits for a peer. */
    bool (*run)(void *arguments);
    const void *arguments;
    size_t bytes;
    bool collective;
} Task;

CUresult sim_submit(CUstream stream, int gpu, Task task);
