/* The Backend's stamps: timed events on the compute stream, and NVTX ranges between them. */
#pragma once

#include "kernels/cuda/runtime/gpu.h"

bool gpu_new_event(DeviceEvent **event, Device *device, Error *err);
bool gpu_event(Device *device, DeviceEvent *event, const char *next, Error *err);
bool gpu_interval(double *seconds, Device *device, DeviceEvent *from, DeviceEvent *to, Error *err);
