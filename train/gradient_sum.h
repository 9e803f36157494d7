/* How the gradients of a step's micro-batches become one. They are added as 64-bit fixed-point
 * integers, whose sum has no order, so every device count and transport gives the same bits. */
#pragma once

#include "train/rank.h"

/* What differs between ranks that share memory and ranks that pass messages. */
typedef struct GradientSum {
    /* Adds a round's gradients to the integer sum, or sends them on their way. It comes after all
     * the round's stages have been queued, and takes each bucket as its stage ends. */
    bool (*accumulate)(Rank *rank, int64_t round, Error *err);
    /* Sums over the ranks and dequantizes, which leaves each rank its slices of the mean gradient.
     * Also all-reduces the step statistics. */
    bool (*reduce_scatter)(Rank *rank, Error *err);
    /* Lets every rank see what a phase of the update wrote: squared norms, or the new weights.
     * Those may still be on their way: see gradient_sum_await_weights. */
    bool (*all_gather)(Rank *rank, const PhaseProgram *phase, Error *err);
} GradientSum;

const GradientSum *gradient_sum_for(const Job *job);

/* The streams that have a micro-batch wait for the last update's weights in these buckets. */
bool gradient_sum_await_weights(Rank *rank, Range buckets, Error *err);
/* The main stream waits for all the weights, and for all else that is on its way. */
bool gradient_sum_finish(Rank *rank, Error *err);

/* Between steps, and untimed: gives all ranks what each has written to its slices of the weights.
 */
bool gradient_sum_share_weights(Rank *rank, Error *err);
