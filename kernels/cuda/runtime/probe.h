/* Whether this machine has a GPU. Needs no NVIDIA header, so every build can ask. */
#pragma once

#include "base/os/platform.h"
#include "kernels/backend.h"

/* Starts the driver, if there is one, and counts its devices. Loads nothing else. */
bool cuda_probe(DeviceProbe *probe, Error *err);

/* Members of cuda_backend that are the same in builds with and without CUDA. */
#define CUDA_BACKEND_NAMES                                              \
    .name = "cuda", .device_noun = "GPU", .first_device_name = "GPU 0", \
    .fast_precision_needs = "a GPU of compute capability 8.0 or more", .self_test_caveat = ""
