/* What the pointwise and the depthwise method of norm_conv and its gradient share. A method
 * computes on pieces in scratch. The BatchNorms are applied as those are copied in and out, one
 * vector of channels at a time, while the next piece is prefetched. As in norm_conv.h, a is the
 * convolution's input and g the gradient of its output. */
#pragma once

#include "kernels/cpu/convolution.h"
#include "kernels/cpu/gemm/matrix.h"
#include "kernels/cpu/norm/norm.h"
#include "kernels/cpu/simd/prefetch.h"
#include "kernels/cpu/simd/running_moments.h"

/* A call of norm_conv or of its gradient. Absent tensors have no data. */
typedef struct FusedNorms {
    const Call *call;
    bool backward;
    Window window;
    Image in, out; /* the sizes of x and y */
    TypedPointer x, w, y, dy, dx, dw, addend;
    bool needs_da;          /* the gradient of the convolution's input */
    bool streams;           /* y or dx is too large for the caches: stores are non-temporal */
    int64_t spans;          /* runs of samples that share their moments */
    Norm norm;              /* of x; its state is NULL if there is none */
    Moments after;          /* of y, forward; `running` is NULL if they are not asked for */
    NormChannels *dmoments; /* g = dy + (y - mean) * d_factor + offset; NULL if g is dy */
    Prefetch prefetches[5];
    int64_t work; /* since the last prefetch */
} FusedNorms;

/* Consecutive pixels of a tensor, in lines. One vector of their channels lies in scratch, where
 * those of a line follow each other. */
typedef struct PixelBlock {
    int64_t pixel, channel;
    int64_t lines, pixels; /* in each line */
    float *data;
    int64_t line_step; /* in floats */
} PixelBlock;

typedef enum ConvOperand { OPERAND_INPUT, OPERAND_GRADIENT } ConvOperand;

#define fused_load PER_ISA(fused_load)
#define fused_load_pairs PER_ISA(fused_load_pairs)
#define fused_store_y PER_ISA(fused_store_y)
#define fused_store_dx PER_ISA(fused_store_dx)
#define fused_add_moments_gradient PER_ISA(fused_add_moments_gradient)
#define fused_plan_prefetch PER_ISA(fused_plan_prefetch)
#define fused_start_span PER_ISA(fused_start_span)
#define fused_end_span PER_ISA(fused_end_span)
#define pointwise_run PER_ISA(pointwise_run)
#define depthwise_run PER_ISA(depthwise_run)

/* Fills the block with a or g. Lanes past the last channel are zeros. */
void fused_load(FusedNorms *fused, ConvOperand operand, const PixelBlock *block);
/* The same for one line, in bf16 pairs (see pairs.h): as KN in the block, and as NK in `nk`. Either
 * may be NULL. Only with NATIVE_BF16. */
void fused_load_pairs(FusedNorms *fused, ConvOperand operand, const PixelBlock *block, float *nk);

/* These take a block of one line, which holds y or da. */
void fused_store_y(FusedNorms *fused, const PixelBlock *block);
void fused_store_dx(FusedNorms *fused, const PixelBlock *block);

/* Adds to a span of dx what comes through the moments of x. */
void fused_add_moments_gradient(const FusedNorms *fused, int64_t span);

/* Work is counted in vectors copied. After this many, some cache lines are prefetched. */
enum { WORK_PER_PREFETCH = 32 };

/* Spreads the prefetching of these pixels of x and y, and of their gradients, over this much
 * work. */
void fused_plan_prefetch(FusedNorms *fused, Range in, Range out, int64_t work);

INLINE void fused_count_work(FusedNorms *fused, int64_t work)
{
    for (fused->work += work; fused->work >= WORK_PER_PREFETCH; fused->work -= WORK_PER_PREFETCH)
        prefetch_some(fused->prefetches);
}

/* A method calls these around each span. */
void fused_start_span(const FusedNorms *fused, int64_t span);
void fused_end_span(const FusedNorms *fused, int64_t span);

/* The methods. If `scratch` has no base, they only count what they would take of it. */
void pointwise_run(FusedNorms *fused, Scratch *scratch);
void depthwise_run(FusedNorms *fused, Scratch *scratch);
