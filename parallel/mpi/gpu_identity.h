/* Tells GPUs apart across processes. Ordinals cannot: under Slurm, each task's GPU may be its 0. */
#pragma once

#include "base/error.h"

typedef struct GpuIdentity {
    char uuid[16];
} GpuIdentity;

/* After the CUDA back end's survey has found that GPU. */
bool gpu_identify(GpuIdentity *identity, int ordinal, Error *err);
