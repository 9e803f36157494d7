/* Tells the simulator where a call's tensors end, since they share allocations with others. It then
 * catches work that strays from them. With a real driver, these functions do nothing. */
#pragma once

#include "kernels/backend.h"

void bounds_load(void);

/* Between these two, what this thread queues touches only the call's tensors and what is added. */
void bounds_begin(const Call *call);
void bounds_end(void);

/* NULL adds nothing. */
void bounds_add(const void *data, size_t bytes);
