/* A program runs call by call the first time, and from then on as one CUDA graph. */
#pragma once

#include "kernels/cuda/gpu.h"

bool gpu_compile(Program **program, Device *device, const Call *calls, int count, Error *err);
bool gpu_run(Device *device, Program *program, Error *err);
void gpu_programs_free(Gpu *gpu);
