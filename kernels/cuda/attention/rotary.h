/* The arguments of rotary.cu. */
#pragma once

#include "base/common.h"

typedef struct RotaryArguments {
    void *rotated_q;
    void *rotated_k;
    const void *q;
    const void *k;
    const int32_t *positions;
    const float *table;
    uint32_t q_heads;
    uint32_t k_heads;
    uint32_t pairs; /* in a head */
    uint32_t count; /* of all pairs */
    float sign;     /* of the angles */
} RotaryArguments;
