/* Attention for any type, shape and GPU: cuBLASLt's products around our own softmax. */
#pragma once

#include "kernels/cuda/pass.h"

/* Queues a call of either kernel. */
bool attention_plain(Pass *pass, const Call *call, Error *err);
