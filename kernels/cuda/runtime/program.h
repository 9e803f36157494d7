/* A program runs as one CUDA graph, which gpu_finish_compiling captures, or leaves to the start of
 * its first run. One that then has none runs call by call, and is captured after that. If that
 * fails too, it keeps running call by call. */
#pragma once

#include "kernels/cuda/runtime/gpu.h"

bool gpu_compile(Program **program, Device *device, const Call *calls, int count, Error *err);
bool gpu_finish_compiling(Device *device, bool lazily, Error *err);
bool gpu_run(Device *device, Program *program, Error *err);
void gpu_graphs_free(Gpu *gpu);

/* An estimate of the device memory that this driver takes for a call in a graph. */
int64_t gpu_graph_bytes_per_call(void);
