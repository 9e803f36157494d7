/* The environment variables with which a user works around, or narrows down, a fault on a GPU. */
#pragma once

#include "kernels/cuda/vendor/errata.h"

#define ATTENTION_VARIABLE "LOCKSTEP_CUDA_ATTENTION"
#define GRAPHS_VARIABLE "LOCKSTEP_CUDA_GRAPHS"
#define POISON_VARIABLE "LOCKSTEP_CUDA_POISON"
#define EXCLUDE_VARIABLE "LOCKSTEP_CUDA_EXCLUDE_ENGINES"

typedef struct GpuOptions {
    bool plain_attention;
    bool graphs_off;
    bool poison;
    EngineSet excluded;
} GpuOptions;

bool gpu_options_read(GpuOptions *options, Error *err);
