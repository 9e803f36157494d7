/* The one matrix product behind the stand-ins for cuBLASLt and cuDNN. */
#pragma once

#include <stdint.h>

/* c [m, n] += a [m, k] times b [k, n]. The rows of b and c are contiguous. */
typedef struct Gemm {
    int64_t m, n, k;
    const float *a;
    int64_t a_row, a_column;
    const float *b;
    int64_t b_row;
    float *c;
    int64_t c_row;
} Gemm;

void gemm_add(const Gemm *gemm);
