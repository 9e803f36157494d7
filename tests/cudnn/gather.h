/* What recipes ask of cuDNN, read from their compiled graphs. */
#pragma once

#include "kernels/backend.h"
#include "kernels/cuda/attention/graphs.h"

typedef struct Convolution {
    const char *recipe; /* the first that has it */
    Call call;
} Convolution;

typedef struct Attention {
    const char *recipe;
    KernelId kernel;
    AttentionConfig form;
} Attention;

/* Each is listed once. A zeroed one is empty. */
typedef struct Demands {
    Arena arena;
    Convolution *convolutions;
    int convolution_count;
    Attention *attentions;
    int attention_count;
} Demands;

/* Adds those of every rung's training and evaluation graphs: in each precision. */
bool demands_gather(Demands *demands, const char *recipe, Error *err);
