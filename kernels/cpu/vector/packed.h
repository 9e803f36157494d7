/* A product of matrices of any size, in f32 or bf16, which packs them in blocks that fit the
 * caches. */
#pragma once

#include "kernels/cpu/vector/flow.h"
#include "kernels/cpu/vector/matrix.h"

typedef struct Operand {
    Flow flow;
    int64_t stride; /* of its rows as they are stored */
    bool transposed;
} Operand;

/* y [rows, columns] = a [rows, depth] times b [depth, columns], with a depth of at least 1. */
typedef struct PackedProduct {
    Matrix y;
    Operand a, b;
    int64_t rows, columns, depth;
    bool add; /* to what y holds */
} PackedProduct;

#define packed_space_new PER_ISA(packed_space_new)
#define packed_multiply PER_ISA(packed_multiply)

/* Working memory for products of up to so many rows. */
float *packed_space_new(Scratch *scratch, int64_t rows);

void packed_multiply(const PackedProduct *product, float *space);
