/* Small CUDA programs, each with a fault that can be switched on. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { THREADS = 128, BLOCKS = 16, VALUES = THREADS * BLOCKS };

typedef struct Arguments {
    int value;
    bool faulty;
    struct {
        float *to;
        const float *from;
    } data;
    uint64_t number; /* never followed, even if it looks like an address */
} Arguments;

typedef struct Scenario {
    const char *name;
    /* Runs in a process of its own, and exits on any failure. */
    void (*run)(bool faulty);
    const char *symptom; /* on standard error, when the fault is on */
} Scenario;

/* Each ends with an empty entry. */
extern const Scenario driver_scenarios[], capture_scenarios[], blas_scenarios[], dnn_scenarios[],
    nccl_scenarios[];
