/* A GEMM of matrices of any size, in f32 or bf16, which packs them in blocks that fit the
 * caches. */
#pragma once

#include "kernels/cpu/gemm/matrix.h"

typedef struct Operand {
    MatrixView view; /* as it is stored */
    bool transposed;
} Operand;

/* y [rows, columns] = a [rows, depth] times b [depth, columns] + addend, with a depth of at least
 * 1. Sums are f32, and rounded once. If one operand is bf16, the other may be rounded to that. */
typedef struct PackedGemm {
    MatrixView y;
    Operand a, b;
    int64_t rows, columns, depth;
    MatrixView addend; /* optional; may be y; with a stride of 0 it is a bias */
    float alpha;       /* multiplies the product; 0 counts as 1 */
} PackedGemm;

#define packed_multiply PER_ISA(packed_multiply)
#define skinny_suits PER_ISA(skinny_suits)
#define skinny_multiply PER_ISA(skinny_multiply)

void packed_multiply(CpuLaunch *launch, const PackedGemm *gemm);

/* The same for a few rows and a transposed b, which is then not packed. */
bool skinny_suits(const PackedGemm *gemm);
void skinny_multiply(CpuLaunch *launch, const PackedGemm *gemm);
