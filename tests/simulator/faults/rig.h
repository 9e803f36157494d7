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

/* One order of the streams is right by luck, so races are run several times. */
enum { ROUNDS = 32 };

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
void rig_fill(const Rig *rig, CUstream stream, float *to, int value);
void rig_order(const Rig *rig, CUstream earlier, CUstream later);
/* Fills a on the side stream, and copies it to b on the main one. */
void rig_hand_over(const Rig *rig, int value, bool faulty);
/* Downloads VALUES floats on the main stream, and expects each to be `value`. */
void rig_expect(const Rig *rig, const float *data, float value);
