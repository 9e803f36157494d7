/* The arguments of deposit.cu: a tiny upload, whose bytes travel in the launch itself. */
#pragma once

#include "base/common.h"

enum { DEPOSIT_BYTES = 64 };

typedef struct DepositArguments {
    uint8_t *to;
    uint32_t count;
    uint8_t bytes[DEPOSIT_BYTES];
} DepositArguments;
