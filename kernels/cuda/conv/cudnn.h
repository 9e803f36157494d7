/* Convolution and its two gradients (fprop, dgrad and wgrad), as cuDNN operations. */
#pragma once

#include "kernels/backend.h"
#include "kernels/cuda/vendor/engine.h"

enum { CONV_WORKSPACE_LIMIT = 512 << 20 };

/* Plans a call of any of the three from its shapes and parameters. Needs no device memory. */
bool conv_plan(EnginePlan *plan, Descriptors *owner, const Call *call, const EngineTarget *target,
               Error *err);
