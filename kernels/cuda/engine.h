/* The choice of a cuDNN engine for an operation. */
#pragma once

#include "kernels/cuda/dnn.h"

/* Fixed, so that the choice does not depend on free memory. */
enum { ENGINE_WORKSPACE_LIMIT = 512 << 20 };

/* The attributes that tell each stage which GPU to plan for. */
typedef struct EngineTarget {
    Attribute graph;
    Attribute heuristics;
    Attribute plan;
} EngineTarget;

typedef struct EnginePlan {
    Descriptor descriptor;
    int64_t workspace_bytes;
} EnginePlan;

/* What the factors of a convolution are. Their products are summed in fp32. */
typedef enum Arithmetic { ARITHMETIC_FP32, ARITHMETIC_TF32, ARITHMETIC_BF16 } Arithmetic;

/* The handle's GPU. */
EngineTarget engine_target(const cudnnHandle_t *handle);

/* Takes the first engine in cuDNN's own ranking that is deterministic, rounds no more than the
 * arithmetic allows, fits the limit and builds. Nothing is timed. */
bool engine_choose(EnginePlan *plan, Descriptors *owner, Descriptor operation,
                   Arithmetic arithmetic, const EngineTarget *target, Error *err);
