/* How the gradients of a step's micro-batches become one. They are added as 64-bit fixed-point
 * integers, whose sum has no order, so every device count and transport gives the same bits. */
#pragma once

#include "train/rank.h"

/* What differs between ranks that share memory and ranks that pass messages. */
typedef struct GradientSum {
    /* Adds a round's gradients of some buckets to the integer sum, or sends them on their way. */
    bool (*accumulate)(Rank *rank, Range buckets, int64_t round, Error *err);
    /* Sums over the ranks and dequantizes, which leaves each rank its slices of the mean gradient.
     * Also all-reduces the step statistics. */
    bool (*reduce_scatter)(Rank *rank, Error *err);
    /* Lets every rank see what a phase of the update wrote: squared norms, or the new weights.
     * Those may still be on their way: see rank_await_weights. */
    bool (*all_gather)(Rank *rank, const PhaseProgram *phase, Error *err);
} GradientSum;

const GradientSum *gradient_sum_for(const Job *job);

/* Between steps, and untimed: gives all ranks what each has written to its slices of the weights.
 */
bool gradient_sum_share_weights(Rank *rank, Error *err);
