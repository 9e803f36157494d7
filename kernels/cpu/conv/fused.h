/* What the two methods of norm_conv and its gradient share. A method computes on pieces in scratch.
 * The norms' work is done as those are copied in and out, one vector of channels at a time, while
 * the pixels of the next piece are fetched. */
#pragma once

#include "kernels/cpu/convolution.h"
#include "kernels/cpu/gemm/matrix.h"
#include "kernels/cpu/norm/norm.h"
#include "kernels/cpu/simd/prefetch.h"
#include "kernels/cpu/simd/running_moments.h"

/* A call of either kernel. Absent tensors have no data. */
typedef struct FusedNorms {
    const Call *call;
    bool backward;
    Window window;
    Image in, out; /* the sizes of x and y */
    TypedPointer x, w, y, dy, dx, dw, addend;
    bool needs_da;  /* the gradient of the convolution's input */
    bool streams;   /* y or dx is too large to stay in the caches, and is written past them */
    int64_t spans;  /* runs of samples that share their moments */
    Norm norm;      /* of x; its state is NULL if there is none */
    Moments after;  /* of y, forward; its spreads are NULL if they are not asked for */
    Channels *pull; /* g = dy + (y - mean) * derivative + offset; NULL if g is dy */
    Prefetch fetches[5];
    int64_t work; /* since the last fetch */
} FusedNorms;

/* Consecutive pixels of a tensor, in lines. One vector of their channels lies in scratch, where
 * those of a line follow each other. */
typedef struct Strip {
    int64_t pixel, channel;
    int64_t lines, pixels; /* in each line */
    float *data;
    int64_t line_step; /* in floats */
} Strip;

typedef enum Side { SIDE_A, SIDE_G } Side;

#define fused_load PER_ISA(fused_load)
#define fused_load_pairs PER_ISA(fused_load_pairs)
#define fused_store_y PER_ISA(fused_store_y)
#define fused_store_dx PER_ISA(fused_store_dx)
#define fused_follow_moments PER_ISA(fused_follow_moments)
#define fused_expect PER_ISA(fused_expect)
#define fused_start_span PER_ISA(fused_start_span)
#define fused_end_span PER_ISA(fused_end_span)
#define pointwise_run PER_ISA(pointwise_run)
#define depthwise_run PER_ISA(depthwise_run)

/* Fills the strip with a or g. Lanes past the last channel are zeros. */
void fused_load(FusedNorms *fused, Side side, const Strip *strip);
/* The same for one line, in bf16 (see pairs.h): paired down in the strip, and along in `along`.
 * Either may be NULL. Only with NATIVE_BF16. */
void fused_load_pairs(FusedNorms *fused, Side side, const Strip *strip, float *along);

/* These take a strip of one line, which holds y or da. */
void fused_store_y(FusedNorms *fused, const Strip *strip);
void fused_store_dx(FusedNorms *fused, const Strip *strip);

/* Adds to a span of dx what comes through the moments of x. */
void fused_follow_moments(const FusedNorms *fused, int64_t span);

/* Work is counted in vectors that are copied. After so many, some lines are fetched. */
enum { WORK_PER_FETCH = 32 };

/* Has these pixels of x and of y, and of their gradients, fetched in the course of so much work. */
void fused_expect(FusedNorms *fused, Range in, Range out, int64_t work);

INLINE void fused_did(FusedNorms *fused, int64_t work)
{
    for (fused->work += work; fused->work >= WORK_PER_FETCH; fused->work -= WORK_PER_FETCH)
        fetch_some(fused->fetches);
}

/* A method calls these around each span. */
void fused_start_span(const FusedNorms *fused, int64_t span);
void fused_end_span(const FusedNorms *fused, int64_t span);

/* The methods. If `scratch` has no base, they only count what they would take of it. */
void pointwise_run(FusedNorms *fused, Scratch *scratch);
void depthwise_run(FusedNorms *fused, Scratch *scratch);
