/* Convolutions whose groups have 4 or 8 channels, as ResNeXt's do. A GEMM for each group would
 * leave most lanes idle, so here a vector spans groups.
 *
 * Within a group, input channel c reaches the output channels c ^ d, for each d below the group's
 * size. For one d that is a depthwise convolution whose result has its lanes swapped. So there is a
 * sum for each d, the input is used as it lies, and only the finished sums are shuffled. The
 * weight's gradient shuffles dy instead. The input comes from the padded copy of patches.h. */
#pragma once

#include "kernels/cpu/conv/patches.h"
#include "kernels/cpu/simd/partial_sums.h"

enum {
    QUAD = 4,       /* values of d that are summed together; no vector is narrower */
    BLOCK_ROWS = 3, /* by a quad of sums, which leaves room for the operands in 16 registers */
    REGION = 192,
    RUN_PIXELS = 48, /* so many take all their channels in turn, while they are in L1 */
};

typedef struct Quad {
    Vector at[QUAD];
} Quad;

typedef struct NarrowGroups {
    Patches patches;
    int64_t group, quads; /* a group's channels, and its quads of d */
    int64_t taps;         /* of all phases, in their order; then padding, to whole blocks */
    int32_t *tap_offsets, *tap_cells;
    /* The weight or a slice's gradient, as [vectors of input channels, quads, taps]. Lane l of
     * at[j] ties the input channel c + l to the output channel (c + l) ^ (QUAD * quad + j). */
    Quad *weight;
    PartialSums dw;
} NarrowGroups;

INLINE Vector lanes_xor(Vector value, int distance)
{
#define FOUR(lane, d) (lane) ^ (d), ((lane) + 1) ^ (d), ((lane) + 2) ^ (d), ((lane) + 3) ^ (d)
#if LANES == 16
#define SHUFFLED(d) \
    __builtin_shufflevector(value, value, FOUR(0, d), FOUR(4, d), FOUR(8, d), FOUR(12, d))
#elif LANES == 8
#define SHUFFLED(d) __builtin_shufflevector(value, value, FOUR(0, d), FOUR(4, d))
#else
#define SHUFFLED(d) __builtin_shufflevector(value, value, FOUR(0, (d) % 4))
#endif
    return distance == 0   ? value
           : distance == 1 ? SHUFFLED(1)
           : distance == 2 ? SHUFFLED(2)
           : distance == 3 ? SHUFFLED(3)
                           : SHUFFLED(4);
}

/* The second quad swaps the halves of a group. Where each half is a vector, addresses do that. */
INLINE int64_t partner_channel(int64_t channel, int64_t quad)
{
    return LANES == QUAD ? channel ^ (QUAD * quad) : channel;
}

static inline Quad *weight_at(const NarrowGroups *plan, int64_t channel, int64_t quad)
{
    return plan->weight + (channel / LANES * plan->quads + quad) * plan->taps;
}

/* On x86, the compiler would load it again as an operand of each FMA. */
INLINE Vector vector_in_register(Vector value)
{
#ifdef __x86_64__
    __asm__("" : "+v"(value));
#endif
    return value;
}

/* Adds x[rows[i] + depths[k]] * factors[k] to sums[i], for each k in turn. The rows are pixels and
 * the depths taps, or the other way round. */
INLINE void multiply_block(Quad sums[BLOCK_ROWS], const float *x, const int32_t rows[BLOCK_ROWS],
                           const int32_t *depths, const Quad *factors, int64_t depth)
{
    for (int64_t k = 0; k < depth; k++) {
        Vector inputs[BLOCK_ROWS];
        UNROLL
        for (int i = 0; i < BLOCK_ROWS; i++)
            inputs[i] = vector_load(x + rows[i] + depths[k], LANES);
        UNROLL
        for (int j = 0; j < QUAD; j++) {
            Vector factor = vector_in_register(factors[k].at[j]);
            UNROLL
            for (int i = 0; i < BLOCK_ROWS; i++)
                sums[i].at[j] = vector_multiply_add(inputs[i], factor, sums[i].at[j]);
        }
    }
}

static inline int64_t window_area(const ConvLoop *loop)
{
    return (int64_t)loop->window.size[0] * loop->window.size[1];
}

static inline int64_t weight_quads(const NarrowGroups *plan)
{
    return plan->patches.loop.in.channels / LANES * plan->quads * plan->taps;
}

#define narrow_groups_plan PER_ISA(narrow_groups_plan)
#define narrow_groups_transpose_weight PER_ISA(narrow_groups_transpose_weight)
#define narrow_groups_prefetch PER_ISA(narrow_groups_prefetch)

/* With regions of about this many pixels. It leaves `weight` and `dw` to the caller. */
NarrowGroups narrow_groups_plan(const Call *call, CpuLaunch *launch, int64_t region);

/* Copies LINE_FLOATS channels of plan->weight, from `first` on, from or to those filters of w. */
void narrow_groups_transpose_weight(const NarrowGroups *plan, float *filters, int64_t first,
                                    bool to_filters);

/* Spreads the prefetching of a region over this many blocks for each vector of channels. */
void narrow_groups_prefetch(Prefetch prefetches[2], const Patches *patches, int64_t index,
                            int64_t blocks);
