/* The Backend's stamps: timed events on the compute stream, and NVTX ranges between them. */
#pragma once

#include "kernels/cuda/gpu.h"

bool gpu_new_stamp(Stamp **stamp, Device *device, Error *err);
bool gpu_stamp(Device *device, Stamp *stamp, const char *next, Error *err);
bool gpu_interval(double *seconds, Device *device, Stamp *from, Stamp *to, Error *err);
