/* How ranks that pass messages cut up the vector of weights. Each rank owns an equal slice of every
 * bucket, so a bucket's gradients travel in one collective and its new weights in another, and both
 * keep all links busy. Integer sums have no order, so the cuts change no bit. */
#pragma once

#include "model/optim/update.h"

enum { MAX_BUCKETS = MAX_SLICES, MAX_STAGES = 2 * MAX_BUCKETS };

/* The ranks that share a step. */
typedef struct Topology {
    int ranks;
    int64_t micro_batches; /* of each, at most */
    bool is_one_host;
} Topology;

typedef struct Bucket {
    Range chunks; /* of CHUNK elements */
    /* What its gradients and its weights travel as. TYPE_I64 is the fixed-point sum. */
    DataType gradient_type;
    DataType weight_type;
} Bucket;

typedef struct Buckets {
    Topology topology;
    /* The wire. Either each micro-batch's gradient is sent as it is, and rounded to fixed point by
     * the owner; or each rank adds up its own, and sends that sum. The integers are the same. */
    bool sends_gradients;
    Bucket at[MAX_BUCKETS]; /* from chunk 0 up; chunks of zeros fill the last */
    int count;
} Buckets;

/* Whether its gradients travel in low precision, which loses nothing: they were computed in it. */
static inline bool bucket_is_narrow(const Bucket *bucket)
{
    return type_bytes(bucket->gradient_type) < type_bytes(TYPE_F32);
}

/* Takes the wire that sends less. */
Buckets buckets_cut(const Model *model, Topology topology);
/* One bucket, for ranks that send nothing. */
Buckets buckets_whole(const Model *model, Topology topology);

/* The chunks of a bucket that a rank owns. */
Range buckets_slice(const Buckets *buckets, int bucket, int rank);

/* How often in a step each bucket's gradients are sent. */
int64_t buckets_sends(const Buckets *buckets);
/* What a step sends to the owners and back, summed over the slices. */
int64_t buckets_exchanged_bytes(const Buckets *buckets);

/* A run of the training graph's nodes between two points at which it meets the collectives. The
 * forward pass reads the buckets from the first up, and the backward pass completes them from the
 * last down. */
typedef struct Stage {
    Range nodes;
    Range reads;     /* the buckets whose weights no earlier stage needs */
    Range completes; /* the buckets whose gradients are final after it */
} Stage;

/* Returns how many stages there are. They are the same for every length bucket. */
int buckets_cut_graph(Stage stages[MAX_STAGES], const Buckets *buckets, const Graph *graph);
