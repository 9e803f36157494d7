/* All that decides a GPU's bits besides its model and our build. */
#pragma once

#include "kernels/cuda/runtime/gpu.h"

/* Fills in Device.libraries, which ranks and resumed runs compare, and what the Gpu keeps of it.
 * Fails, with the remedy, if the libraries cannot work with this GPU or its driver. */
bool gpu_read_versions(Gpu *gpu, Error *err);
