/* Whether this machine has a GPU. Needs no NVIDIA header, so every build can ask. */
#pragma once

#include "kernels/backend.h"

#define DRIVER_FILE "libcuda.so.1"

/* Starts the driver, if there is one, and counts its devices. Loads nothing else. */
bool cuda_probe(DeviceProbe *probe, Error *err);
