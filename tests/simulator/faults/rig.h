/* What the scenarios share. */
#pragma once

#include "tests/simulator/faults/scenarios.h"

#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>

#define EXPECT(condition, ...)            \
    do {                                  \
        if (!(condition)) {               \
            fprintf(stderr, __VA_ARGS__); \
            _Exit(EXIT_FAILURE);          \
        }                                 \
    } while (0)

#define MUST(call)                                            \
    do {                                                      \
        int status = (int)(call);                             \
        EXPECT(!status, "error %d from %s\n", status, #call); \
    } while (0)

typedef struct Rig {
    CUmodule module;
    CUstream stream, side;
    CUevent event;
    float *a, *b; /* VALUES each, on the device */
    float *pinned;
} Rig;

/* Leaves the device's context current. */
Rig rig_open(int ordinal);
void *rig_allocate(size_t bytes);
void rig_launch(const Rig *rig, const char *kernel, CUstream stream, Arguments arguments);
/* Downloads VALUES floats on the main stream, and expects each to be `value`. */
void rig_expect(const Rig *rig, const float *data, float value);
