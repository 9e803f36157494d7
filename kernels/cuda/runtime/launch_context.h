/* What a cuda_NAME_kernel function works with. It queues one Call's work, and is called several
 * times for it: in a dry run when the program is compiled, and then to capture or to run it. It
 * must ask for the same things each time. */
#pragma once

#include "kernels/cuda/common/tiling.h"
#include "kernels/cuda/runtime/gpu.h"

typedef struct LaunchContext {
    Gpu *gpu;
    /* Loads code, makes plans and measures scratch memory, but queues nothing. */
    bool dry_run;
    char *workspace;
    size_t scratch_bytes; /* taken by the current call */
    void *transient;      /* its latest transient scratch */
    size_t transient_bytes;
} LaunchContext;

typedef bool CudaKernel(LaunchContext *context, const Call *call, Error *err);

#define DECLARE(UPPER, lower) CudaKernel cuda_##lower##_kernel;
COMMON_KERNELS(DECLARE)
#undef DECLARE

/* Defines cuda_NAME_kernel as another name for a function of the same file. */
#define CUDA_KERNEL_ALIAS(name, function) \
    CudaKernel cuda_##name##_kernel __attribute__((alias(#function)))

/* Queues a call by its cuda_NAME_kernel function, with fresh scratch memory. */
bool launch_call(LaunchContext *context, const Call *call, Error *err);

/* Queues the CUDA_KERNEL of this name. `arguments` points to its struct. */
bool launch_kernel(const LaunchContext *context, const char *name, int64_t blocks, void *arguments,
                   Error *err);

/* The same for one variant of a VECTOR_KERNEL. */
bool launch_variant(const LaunchContext *context, const char *name, VectorFormat format,
                    int64_t blocks, void *arguments, Error *err);

/* A VECTOR_KERNEL with a thread for each vector of these elements, or a block for each tile. */
bool launch_elementwise(const LaunchContext *context, const char *name, VectorFormat format,
                        int64_t elements, void *arguments, Error *err);
bool launch_tiles(const LaunchContext *context, const char *name, Tiling tiling, void *arguments,
                  Error *err);

/* Device memory that is the current call's alone. NULL in a dry run. */
void *launch_scratch(LaunchContext *context, size_t bytes);

/* The same, but only for the launches until the next request, which may get the same memory. */
void *launch_transient_scratch(LaunchContext *context, size_t bytes);

/* A kind of cached plan: what cuBLASLt or cuDNN must work out before it can run a call. */
typedef struct PlanKind {
    size_t state_bytes;
    size_t parameter_bytes; /* compared bytewise */
    /* The state starts zeroed, and is released even if this fails. */
    bool (*prepare)(void *state, Gpu *gpu, const Call *call, Error *err);
    void (*release)(void *state);
} PlanKind;

/* The state that the GPU's calls share if they differ only in addresses; NULL on failure. */
const void *launch_plan(const LaunchContext *context, const PlanKind *kind, const Call *call,
                        Error *err);

void plans_free(Gpu *gpu);
