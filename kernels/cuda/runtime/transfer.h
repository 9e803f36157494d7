/* Copies between host and GPU, through pinned memory. backend.h says what each promises. */
#pragma once

#include "kernels/cuda/runtime/gpu.h"

bool gpu_transfers_start(Gpu *gpu, Error *err);
void gpu_transfers_stop(Gpu *gpu);

bool gpu_expect_uploads(Device *device, size_t bytes, Error *err);
bool gpu_upload(Device *device, void *to, const void *from, size_t bytes, Error *err);
bool gpu_download(Device *device, void *to, const void *from, size_t bytes, Error *err);
bool gpu_begin_readback(Device *device, int slot, const void *from, size_t bytes, Error *err);
bool gpu_end_readback(Device *device, int slot, void *to, size_t bytes, Error *err);
bool gpu_pin(Device *device, void *memory, size_t bytes, Error *err);
bool gpu_unpin(Device *device, void *memory, Error *err);
bool gpu_copy(Device *device, void *to, const void *from, size_t bytes, CopyKind kind, Error *err);
