/* The real cuDNN needs no GPU to plan: it plans for one that is described to it. Nothing is run. */
#pragma once

#include "kernels/cuda/engine.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#undef fail /* cmocka has its own */
#include <cmocka.h>

enum { SKIPPED = 77 };

#define NOTE(name) (1U << CUDNN_NUMERICAL_NOTE_##name)

/* Loads a cuDNN of this version or later, or else says why not. */
bool rig_start(size_t version);

/* The architecture is 90 for sm_90. */
EngineTarget describe_gpu(Descriptor *gpu, Descriptors *owner, int architecture);

/* As bits. Asks the finished plan, not the code that chose it. */
unsigned notes_of(const EnginePlan *plan, Descriptors *owner);
