/* What the two methods of norm_conv and its gradient share. A method computes on pieces in scratch.
 * The norms' work is done as those are copied in and out, one vector of channels at a time, while
 * the pixels of the next piece are fetched. */
#pragma once

#include "kernels/cpu/convolution.h"
#include "kernels/cpu/vector/fetch.h"
#include "kernels/cpu/vector/matrix.h"
#include "kernels/cpu/vector/norm.h"
#include "kernels/cpu/vector/spread.h"

/* A call of either kernel. Absent tensors have no data. */
typedef struct Joined {
    const Call *call;
    bool backward;
    Window window;
    Image in, out; /* the sizes of x and y */
    Flow x, w, y, dy, dx, dw, addend;
    bool needs_da;  /* the gradient of the convolution's input */
    bool streams;   /* y or dx is too large to stay in the caches, and is written past them */
    int64_t spans;  /* runs of samples that share their moments */
    Norm norm;      /* of x; its state is NULL if there is none */
    Moments after;  /* of y, forward; its spreads are NULL if they are not asked for */
    Channels *pull; /* g = dy + (y - mean) * slope + offset; NULL if g is dy */
    Fetch fetches[5];
    int64_t work; /* since the last fetch */
} Joined;

/* Consecutive pixels of a tensor, in lines. One vector of their channels lies in scratch, where
 * those of a line follow each other. */
typedef struct Strip {
    int64_t pixel, channel;
    int64_t lines, pixels; /* in each line */
    float *data;
    int64_t line_step; /* in floats */
} Strip;

typedef enum Side { SIDE_A, SIDE_G } Side;

#define joined_load PER_ISA(joined_load)
#define joined_load_pairs PER_ISA(joined_load_pairs)
#define joined_store_y PER_ISA(joined_store_y)
#define joined_store_dx PER_ISA(joined_store_dx)
#define joined_follow_moments PER_ISA(joined_follow_moments)
#define joined_expect PER_ISA(joined_expect)
#define joined_start_span PER_ISA(joined_start_span)
#define joined_end_span PER_ISA(joined_end_span)
#define pointwise_run PER_ISA(pointwise_run)
#define depthwise_run PER_ISA(depthwise_run)

/* Fills the strip with a or g. Lanes past the last channel are zeros. */
void joined_load(Joined *joined, Side side, const Strip *strip);
/* The same for one line, in bf16 (see pairs.h): paired down in the strip, and along in `along`.
 * Either may be NULL. Only with NATIVE_BF16. */
void joined_load_pairs(Joined *joined, Side side, const Strip *strip, float *along);

/* These take a strip of one line, which holds y or da. */
void joined_store_y(Joined *joined, const Strip *strip);
void joined_store_dx(Joined *joined, const Strip *strip);

/* Adds to a span of dx what comes through the moments of x. */
void joined_follow_moments(const Joined *joined, int64_t span);

/* Work is counted in vectors that are copied. After so many, some lines are fetched. */
enum { WORK_PER_FETCH = 32 };

/* Has these pixels of x and of y, and of their gradients, fetched in the course of so much work. */
void joined_expect(Joined *joined, Range in, Range out, int64_t work);

INLINE void joined_did(Joined *joined, int64_t work)
{
    for (joined->work += work; joined->work >= WORK_PER_FETCH; joined->work -= WORK_PER_FETCH)
        fetch_some(joined->fetches);
}

/* A method calls these around each span. */
void joined_start_span(const Joined *joined, int64_t span);
void joined_end_span(const Joined *joined, int64_t span);

/* The methods. If `scratch` has no base, they only count what they would take of it. */
void pointwise_run(Joined *joined, Scratch *scratch);
void depthwise_run(Joined *joined, Scratch *scratch);
