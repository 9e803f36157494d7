/* What the pointwise and the depthwise method of norm_conv and its gradient share. A method
 * computes on tiles in scratch. The BatchNorms are applied as those are copied in and out, one
 * vector of channels at a time, while the next tile is prefetched. As in norm_conv.h, a is the
 * convolution's input and g the gradient of its output. */
#pragma once

#include "kernels/cpu/conv/expansion.h"
#include "kernels/cpu/convolution.h"
#include "kernels/cpu/norm/moments.h"
#include "kernels/cpu/norm/norm.h"
#include "kernels/cpu/simd/prefetch.h"

/* A call of norm_conv or of its gradient. Absent tensors have no data. */
typedef struct FusedNorms {
    const Call *call;
    bool backward;
    Window window;
    Image in, out; /* the sizes of x and y */
    TypedPointer x, w, y, dy, dx, addend;
    bool needs_da; /* the gradient of the convolution's input */
    bool streams;  /* y or dx is too large for the caches: stores are non-temporal */
    int64_t spans; /* runs of samples that share their moments */
    Norm norm;     /* of x; its weight is NULL if there is none */
    Norm y_norm;   /* likewise, but applied only in a forward call that has y_moments */
    Tensor x_moments;
    Expansion expansion; /* with one, x and dx here are a thread's band of its e and de */

    /* A span's pixels come in `units` (bands of rows, or runs of pixels), and runs of those are the
     * slices of `sums`. A slice of dw is one or more such slices. A piece is a slice of dw and some
     * channels of y or dx. */
    int64_t units;
    ChannelSums sums; /* the moments of y, or the sums of the norm's gradient */
    PartialSums dw;
    Grid grid;

    /* A thread's own. */
    Range channels;
    bool has_new_channels; /* other than those of its last piece */
    int64_t dw_slice;
    TypedPointer own_dw;    /* that slice of it */
    Range slices;           /* that are left of the piece */
    int64_t span;           /* of the current slice */
    ChannelTotals *moments; /* of y; NULL if they are not asked for */
    NormChannels *dmoments; /* g = dy + (y - mean) * d_factor + offset; NULL if g is dy */
    Prefetch prefetches[5];
    int64_t work; /* since the last prefetch */
} FusedNorms;

/* How a method's work can be cut. */
typedef struct FusedCut {
    int64_t units; /* in a span */
    GridAxis channels;
    int64_t depth; /* about the multiply-adds for each element of the result */
} FusedCut;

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
#define fused_next_piece PER_ISA(fused_next_piece)
#define fused_next_slice PER_ISA(fused_next_slice)
#define pointwise_cut PER_ISA(pointwise_cut)
#define pointwise_run PER_ISA(pointwise_run)
#define depthwise_cut PER_ISA(depthwise_cut)
#define depthwise_run PER_ISA(depthwise_run)

/* Fills the block with a or g. Lanes past the last channel are zeros. */
void fused_load(FusedNorms *fused, ConvOperand operand, const PixelBlock *block);
/* The same for one line, in bf16 pairs (see pairs.h): as KN in the block, and as NK in `nk`. Either
 * may be NULL. Only with NATIVE_BF16. */
void fused_load_pairs(FusedNorms *fused, ConvOperand operand, const PixelBlock *block, float *nk);

/* These take a block of one line, which holds the convolution's result or da, and may change it. */
void fused_store_y(FusedNorms *fused, const PixelBlock *block);
void fused_store_dx(FusedNorms *fused, const PixelBlock *block);

/* Adds to some pixels of dx what comes through the moments of x. */
void fused_add_moments_gradient(const FusedNorms *fused, Range pixels);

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

/* A method steps through its pieces, and through each one's slices to the end. `units` counts
 * within the span. */
bool fused_next_piece(FusedNorms *fused, Worker *worker);
bool fused_next_slice(FusedNorms *fused, Range *units);

FusedCut pointwise_cut(const FusedNorms *fused);
void pointwise_run(FusedNorms *fused, Worker *worker);
FusedCut depthwise_cut(const FusedNorms *fused);
void depthwise_run(FusedNorms *fused, Worker *worker);
