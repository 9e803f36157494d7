/* The memory traffic that a call cannot do without. */
#pragma once

#include "kernels/backend.h"

/* Each input is read once and each output written once, but only where the result needs it. */
int64_t call_bytes(const Call *call);
