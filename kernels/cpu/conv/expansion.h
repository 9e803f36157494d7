/* The pointwise convolution e = W x in front of a depthwise one (see norm_conv.h), computed band by
 * band in cache. It is linear, so all that its BatchNorm needs of the whole of e follows from the
 * mean m and the scatter matrix S = sum of (x - m)(x - m)' of the narrow x:
 *
 *     e - mean = W (x - m)            variance = diagonal of W S W' / n
 *
 * With the gradient of e as de + F (e - mean) + offset, where F is diagonal (see NormChannels),
 *
 *     dx = W' de + W' F W (x - m) + W' offset            dW = sum of de (x - m)' + F W S
 *
 * So the first terms are made band by band, and the rest once the norm's sums are known. */
#pragma once

#include "kernels/cpu/gemm/matrix.h"
#include "kernels/cpu/norm/norm.h"

typedef struct Expansion {
    TypedPointer x, dx, addend; /* x has no data if there is no expansion */
    int64_t narrow, wide;       /* C and K */
    int64_t spans, rows;        /* pixels in a span */
    Matrix weight, transposed;  /* W [K, C] in f32, and [C, K] */
    Matrix scatter;             /* for each span S [C, C], and then m */
    Tensor moments;             /* of e - mean */
    PartialSums gradient;       /* dW */

    /* A thread's own. */
    Matrix centred; /* x - m of some pixels, and a column of ones */
    float *e, *de;  /* [pixels, K]; e is less its mean */
    Range held;     /* the pixels in e */
    Matrix sums;    /* dW transposed */
    bool has_sums;
} Expansion;

#define expansion_measure PER_ISA(expansion_measure)
#define expansion_take_scratch PER_ISA(expansion_take_scratch)
#define expansion_forward PER_ISA(expansion_forward)
#define expansion_backward PER_ISA(expansion_backward)
#define expansion_end_slice PER_ISA(expansion_end_slice)
#define expansion_end_gradients PER_ISA(expansion_end_gradients)

/* Fills in what the threads share. `statistics` may be NULL. */
void expansion_measure(CpuLaunch *launch, Expansion *expansion, TypedPointer weight,
                       float *statistics);

/* For bands of up to this many pixels. */
void expansion_take_scratch(Expansion *expansion, Scratch *scratch, int64_t pixels);

/* Fills e. */
void expansion_forward(Expansion *expansion, Range pixels);

/* From de at the same pixels, stores the first term of dx and adds to that of dW. */
void expansion_backward(Expansion *expansion);
void expansion_end_slice(Expansion *expansion, int64_t slice);

/* Adds the other terms. */
void expansion_end_gradients(CpuLaunch *launch, const Expansion *expansion, const Norm *norm,
                             const ChannelSums *sums);
