/* A convolution as an implicit GEMM of the weight and the im2col matrix of patches, [pixels, taps].
 * That matrix is never built: its element lies in a padded copy of part of the input, at the
 * pixel's offset plus the tap's. The copy is in 32-bit words: floats or, where bf16 is native,
 * pairs. */
#pragma once

#include "kernels/cpu/conv_loop.h"
#include "kernels/cpu/gemm/pairs.h"
#include "kernels/cpu/simd/prefetch.h"

/* Two elements of a pair must be neighbours in the GEMM's depth. */
typedef enum Pairing { UNPAIRED, PAIRED_CHANNELS, PAIRED_SAMPLES } Pairing;

/* One axis of the copy. The window of output i starts at i * step there, and at first + i * stride
 * in the image. The two steps differ where the windows leave gaps, which are not copied. */
typedef struct PatchAxis {
    int64_t outputs; /* of the phase that has most */
    int64_t first, size, stride, step;
} PatchAxis;

/* Outputs that are computed from one copy: whole samples, or some lines of one sample or pair. */
typedef struct PatchRegion {
    Range samples, lines;
} PatchRegion;

typedef struct Patches {
    ConvLoop loop;
    Pairing pairing;
    PatchAxis down, across;
    int64_t samples, lines; /* the most in a region */
    int64_t regions;
    int64_t pixels; /* the most outputs of a region and phase; paired samples count once */
    Image copy;     /* its `channels` are the words from one pixel to the next */
    int32_t *pixel_offsets;
} Patches;

/* The output channels of the next GEMM, from `first` on. They end before `end`, and with their
 * group. */
static inline Range patches_panel(const ConvLoop *loop, int64_t first, int64_t end)
{
    int64_t left = smaller(end, round_up(first + 1, loop->out.channels / loop->groups)) - first;
    return (Range){first, smaller(left, panel_width(left))};
}

/* A thread that takes only some output channels still copies all of the input. */
static inline GridAxis patches_channel_axis(const ConvLoop *loop)
{
    int64_t unit = loop->groups > 1 ? loop->out.channels / loop->groups : 2 * LINE_FLOATS;
    return (GridAxis){loop->out.channels, unit, LINE_FLOATS};
}

/* Room for the panels of so many channels, in whole vectors. */
static inline int64_t patches_padded_channels(const ConvLoop *loop, int64_t channels)
{
    int64_t group = smaller(channels, loop->out.channels / loop->groups);
    return channels / group * round_up(group, LANES);
}

/* From an output's place in the copy to the input under tap (r, s) of its phase. */
static inline int32_t patches_tap_offset(const Patches *patches, const ConvAxis *down,
                                         const ConvAxis *across, int64_t r, int64_t s)
{
    return (int32_t)image_offset(&patches->copy, 0,
                                 down->in.first - patches->down.first + r * down->spacing,
                                 across->in.first - patches->across.first + s * across->spacing);
}

#define patches_new PER_ISA(patches_new)
#define patches_take_scratch PER_ISA(patches_take_scratch)
#define patches_region PER_ISA(patches_region)
#define patches_copy PER_ISA(patches_copy)
#define patches_locate PER_ISA(patches_locate)
#define patches_prefetch PER_ISA(patches_prefetch)
#define pack_pixels PER_ISA(pack_pixels)

/* With regions of about this many pixels. */
Patches patches_new(const Call *call, Pairing pairing, int64_t pixels);
/* Gives a thread's copy of the struct its memory, with the padding zeroed. */
void patches_take_scratch(Patches *patches, Scratch *scratch);
PatchRegion patches_region(const Patches *patches, int64_t index);

void patches_copy(const Patches *patches, int64_t index);

/* Fills pixel_offsets, for this many lines of this many outputs in each sample of the copy. */
void patches_locate(const Patches *patches, int64_t lines, int64_t columns);

/* About what a region has of the input. Empty past the last region. */
Prefetch patches_prefetch(const Patches *patches, int64_t index);

/* Some channels of `pixels` pixels, into words. For PAIRED_SAMPLES the other sample lies `partner`
 * elements further on, or is zeros if that is 0. Up to a vector of zeros follows the last word. */
void pack_pixels(Matrix to, MatrixView from, int64_t pixels, int64_t channels, Pairing pairing,
                 int64_t partner);
