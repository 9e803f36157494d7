/* Sums that several threads share, such as a weight's gradient over all pixels. The terms are cut
 * into slices by shapes alone. Each slice is summed apart, by any thread, and the slices' sums are
 * then added in order. So the result is the same on any number of threads, one included. */
#pragma once

#include "kernels/cpu/simd/typed_pointer.h"

enum {
    MAX_SLICES = 64,
    MIN_SLICE_ELEMENTS = 8192, /* for a kernel that only passes over them */
};

/* For slices of at least `least` terms. A power of two, which most counts of cores divide. */
static inline int64_t slices_for(int64_t terms, int64_t least)
{
    int64_t slices = 1;
    while (slices < MAX_SLICES && 2 * slices * least <= terms)
        slices *= 2;
    return slices;
}

/* The sums that make up a tensor. */
typedef struct PartialSums {
    TypedPointer total; /* without data, there is nothing to add up */
    int64_t count, slices;
    float *partials; /* [slices, count], unless a single slice writes the total */
    bool is_direct;
} PartialSums;

#define partial_sums_new PER_ISA(partial_sums_new)
#define partial_sums_combine PER_ISA(partial_sums_combine)

/* A large tensor gets fewer slices than asked for. If a slice `accumulates` in its sums, they are
 * f32 whatever the total is. */
PartialSums partial_sums_new(CpuLaunch *launch, const Tensor *total, int64_t slices,
                             bool accumulates);

/* Where a slice puts its sums, laid out as the total. */
static inline TypedPointer partial_sums_of(const PartialSums *sums, int64_t slice)
{
    if (sums->is_direct)
        return sums->total;
    return typed_of_floats(sums->partials + slice * round_up(sums->count, LINE_FLOATS));
}

void partial_sums_combine(CpuLaunch *launch, const PartialSums *sums);

/* A norm's two sums for a vector of channels. They stay doubles, since they may nearly cancel. */
typedef struct ChannelTotals {
    Totals first, second;
} ChannelTotals;

/* Those of every slice, in spans of equally many slices. */
typedef struct ChannelSums {
    ChannelTotals *totals;
    int64_t spans, slices; /* in a span */
    int64_t channels;
} ChannelSums;

static inline ChannelSums channel_sums_new(CpuLaunch *launch, int64_t spans, int64_t slices,
                                           int64_t channels)
{
    int64_t count = spans * slices * divide_up(channels, LANES);
    return (ChannelSums){SCRATCH_NEW(&launch->shared, ChannelTotals, count), spans, slices,
                         channels};
}

/* Returns a slice's totals, with those of these channels zeroed. Slices count through all spans. */
static inline ChannelTotals *channel_sums_start(const ChannelSums *sums, int64_t slice,
                                                Range channels)
{
    ChannelTotals *totals = sums->totals + slice * divide_up(sums->channels, LANES);
    memset(totals + channels.first / LANES, 0, divide_up(channels.count, LANES) * sizeof *totals);
    return totals;
}

/* What for_each_range counts for the total of one vector. */
static inline int64_t channel_sums_size(const ChannelSums *sums)
{
    return sums->spans * sums->slices * (int64_t)(sizeof(ChannelTotals) / sizeof(float));
}

#define channel_sums_total PER_ISA(channel_sums_total)

/* Over some spans, for the vector that starts at `channel`. */
ChannelTotals channel_sums_total(const ChannelSums *sums, Range spans, int64_t channel);
