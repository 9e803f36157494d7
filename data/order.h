/* The order in which training takes a split's `count` samples. */
#pragma once

#include "data/loader.h"
#include "data/shuffle.h"

/* The shuffle of the epoch that the step lies in. */
static inline Shuffle order_epoch(const LoaderPlan *plan, int64_t count, int64_t step)
{
    return (Shuffle){plan->seed, PURPOSE_SHUFFLE, step / (count / plan->global_batch), count};
}

/* The sample at a place of the step's global batch. */
static inline int64_t order_sample(const LoaderPlan *plan, int64_t count, bool shuffles,
                                   int64_t step, int64_t place)
{
    int64_t position = step % (count / plan->global_batch) * plan->global_batch + place;
    return shuffles ? shuffle_at(order_epoch(plan, count, step), position) : position;
}
