/* Convolutions and matmuls by oneDNN, on the calling thread alone. */
#pragma once

#include "base/arena.h"
#include "kernels/cpu/kernel.h"

typedef struct Onednn Onednn;
typedef struct Primitive Primitive;

/* The first call in a process caps oneDNN's instruction set. Close it after a failure too. */
bool onednn_open(Onednn **onednn, Arena *arena, IsaLevel level, Error *err);
/* Frees its primitives too. */
void onednn_close(Onednn *onednn);

/* "oneDNN 2.6.3 (avx2)" */
ShortText onednn_version(void);

/* Whether oneDNN would use AMX. */
bool onednn_has_amx(void);

/* For the shapes of a call of matmul, conv or a gradient of conv. Gives NULL for a bf16 call that
 * oneDNN has no optimised code for, or may get wrong. */
bool primitive_new(Primitive **primitive, Onednn *onednn, const Call *call, Error *err);
int64_t primitive_scratch_bytes(const Primitive *primitive);
bool primitive_run(const Primitive *primitive, Onednn *onednn, const Call *call, void *scratch,
                   Error *err);
