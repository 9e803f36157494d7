/* How the gradients of a step's micro-batches become one. They are added as 64-bit fixed-point
 * integers, whose sum has no order, so every device count and transport gives the same bits. */
#pragma once

#include "train/rank.h"

/* One micro-batch on each rank. */
typedef struct Round {
    int64_t index;
    int64_t count;     /* in a step */
    int64_t own_count; /* of those in which this rank has a micro-batch: all, or all but the last */
} Round;

/* What differs between ranks that share memory and ranks that pass messages. */
typedef struct GradientSum {
    /* Adds a round's gradients of one bucket to the integer sum. */
    bool (*accumulate)(Rank *rank, const BucketPrograms *bucket, Round round, Error *err);
    /* Sums over the ranks and dequantizes, which leaves each rank its slice of the mean gradient.
     * Also all-reduces the step statistics. */
    bool (*reduce_scatter)(Rank *rank, Error *err);
    /* Lets every rank see what a phase of the update wrote: squared norms, or the new weights. */
    bool (*all_gather)(Rank *rank, const PhaseProgram *phase, Error *err);
} GradientSum;

const GradientSum *gradient_sum_for(const Job *job);
