/* The descriptors of the stand-in for cuBLASLt. */
#pragma once

#include "tests/simulator/libraries/elements.h"
#include "tests/simulator/simulator.h"

#include <cublasLt.h>

struct cublasLtContext {
    int gpu;
};

typedef struct Operation {
    cublasComputeType_t compute;
    int32_t transposes[2];
    uint32_t epilogue;
    uintptr_t bias;
} Operation;

/* Column-major. */
typedef struct Layout {
    int64_t rows, columns, leading;
    Element element;
    int32_t batches;
    int64_t batch_stride;
} Layout;

enum { A, B, C, D, OPERANDS };

typedef struct Preference {
    uint64_t workspace;
    uint32_t schemes;
    uint32_t alignments[OPERANDS];
} Preference;
