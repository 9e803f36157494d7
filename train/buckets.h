/* Cuts the training pass where a run of gradients is complete, so that summing them over the ranks
 * can start while the pass goes on. Integer sums have no order, so the cuts change no bit. */
#pragma once

#include "model/model.h"

enum { MAX_BUCKETS = 8 };

typedef struct GradientBucket {
    Range nodes;
    Range chunks; /* whose gradients are complete after those nodes */
} GradientBucket;

/* Covers all nodes and `chunks` chunks with at most `most` buckets, and returns how many. They
 * are the same for every length bucket. */
int buckets_cut(GradientBucket buckets[MAX_BUCKETS], const Model *model, int64_t chunks, int most);
