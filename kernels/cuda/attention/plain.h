/* Attention for any type, shape and GPU: cuBLASLt's products around our own softmax. */
#pragma once

#include "kernels/cuda/runtime/launch_context.h"

/* Queues a call of either kernel. */
bool attention_plain(LaunchContext *context, const Call *call, Error *err);
